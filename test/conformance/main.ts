// `npm run conformance`: builds 1 + 2 on the newest releases, and runs Kubernetes' own conformance suite on it.
import { mkdirSync, readFileSync } from "node:fs";
import { join } from "node:path";
import { parseArgs } from "node:util";
import { removeTree } from "../lab/build/cache";
import { kubernetesPrograms } from "../lab/build/mirror";
import { attempt } from "../lab/exec";
import { h1, h2, h3 } from "../lab/host";
import { bootHosts, startLab, stopLab } from "../lab/lab";
import { KUBERNETES } from "../lab/releases";
import { CHECKOUT } from "../lab/settings";
import { Scenario } from "../support/scenario";
import { Stack } from "../support/stack";
import { buildE2e, pushE2eImages } from "./images";

/** By a part of the test's name: why the lab cannot run it. */
const LEFT_OUT: Record<string, string> = {};

const REPORTS = join(CHECKOUT, "temp/conformance");
const DUAL_STACK = {
  podSubnet: ["10.244.0.0/16", "fd00:244::/56"],
  serviceSubnet: ["10.96.0.0/12", "fd00:96::/112"],
};

const { values: options } = parseArgs({
  options: {
    focus: { type: "string", default: "" },
    profile: { type: "string" },
    "dual-stack": { type: "boolean" },
    procs: { type: "string", default: "8" },
  },
});

interface SpecReport {
  ContainerHierarchyTexts: string[] | null;
  LeafNodeText: string;
  LeafNodeType: string;
  State: string;
}

const nameOf = ({ ContainerHierarchyTexts, LeafNodeText }: SpecReport) =>
  [...(ContainerHierarchyTexts ?? []), LeafNodeText].join(" ");
const reasonToLeaveOut = (name: string) => Object.entries(LEFT_OUT).find(([part]) => name.includes(part))?.[1];

/** Ginkgo runs the tests that are marked Serial last, one at a time. Returns whether it succeeded. */
async function runSuite(kubeconfig: string): Promise<boolean> {
  const programs = await buildE2e(KUBERNETES);
  const skips = Object.keys(LEFT_OUT).map((part) => `--skip=${part.replace(/[^\w ]/g, "\\$&")}`);
  const { code } = await attempt(
    [
      ...[join(programs, "ginkgo"), `--procs=${options.procs}`, "--timeout=3h", "--silence-skips"],
      ...["--label-filter=Conformance", `--focus=${options.focus}`, ...skips],
      ...[`--output-dir=${REPORTS}`, "--json-report=report.json", join(programs, "e2e.test"), "--"],
      ...[`--kubeconfig=${kubeconfig}`, `--kubectl-path=${join(await kubernetesPrograms(KUBERNETES), "kubectl")}`],
    ],
    // With no proxy variables, the suite reaches nothing but the lab.
    { stdio: "inherit", env: { PATH: process.env.PATH, HOME: REPORTS } },
  );
  return code === 0;
}

/** Returns whether any test ran, and none that was asked for was skipped without a reason of ours. */
function printSummary(): boolean {
  const [report] = JSON.parse(readFileSync(join(REPORTS, "report.json"), "utf8")) as [{ SpecReports: SpecReport[] }];
  const all = report.SpecReports.filter((spec) => spec.LeafNodeType === "It" && nameOf(spec).includes("[Conformance]"));
  const asked = all.filter((spec) => new RegExp(options.focus).test(nameOf(spec)));
  const skipped = asked.filter(({ State }) => State === "skipped").map(nameOf);
  const failed = asked.filter(({ State }) => !["passed", "skipped"].includes(State)).map(nameOf);
  for (const name of skipped) console.log(`Left out: ${name}\n  ${reasonToLeaveOut(name) ?? "It skipped itself."}`);
  for (const name of failed) console.log(`Failed: ${name}`);
  const passed = asked.length - skipped.length - failed.length;
  console.log(`Kubernetes ${KUBERNETES} has ${all.length} conformance tests. The report is in ${REPORTS}.`);
  console.log(`${passed} passed, ${failed.length} failed, ${skipped.length} skipped`);
  return passed > 0 && skipped.every(reasonToLeaveOut);
}

async function main(): Promise<void> {
  await removeTree(REPORTS);
  mkdirSync(REPORTS, { recursive: true });
  await startLab();
  const lab = new Scenario();
  try {
    await pushE2eImages(KUBERNETES);
    await bootHosts(3);
    lab.stack = await Stack.create();
    console.error("lab: building the cluster");
    await lab.up({
      cluster: { profile: options.profile, networking: options["dual-stack"] ? DUAL_STACK : undefined },
      controlPlanes: { cp: h1 },
      workers: { w1: h2, w2: h3 },
    });
    const hasPassed = await runSuite(lab.kube.kubeconfigFile);
    process.exitCode = printSummary() && hasPassed ? 0 : 1;
  } finally {
    if (process.env.LAB_KEEP) console.log(`The lab is still up, with its stack in ${lab.stack?.dir}`);
    else await stopLab().then(() => lab.stack?.remove());
  }
}

main().catch((error: unknown) => {
  console.error(error);
  process.exitCode = 1;
});
