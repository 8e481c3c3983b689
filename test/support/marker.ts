// A Secret whose survival shows that a cluster still has its data.
import { expect } from "chai";
import type { Kube } from "./kube";

export const writeMarker = (kube: Kube, name = "marker") =>
  kube.do(`create secret generic ${name} --from-literal=kept=sesame`);

export async function expectMarker(kube: Kube, name = "marker"): Promise<void> {
  expect(await kube.do(`get secret ${name} -o jsonpath={.data.kept}`)).to.equal(btoa("sesame"));
}
