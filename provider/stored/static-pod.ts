// A manifest in /etc/kubernetes/manifests, with the fields that every one of kubeadm's has.
import type { IContainer, IPod, IPodSpec, IVolume } from "kubernetes-models/v1";
import { z } from "zod";
import { shaped } from "./json";

export type Container = Omit<IContainer, "name"> & Required<Pick<IContainer, "command" | "image" | "volumeMounts">>;

export interface StaticPod {
  metadata?: IPod["metadata"];
  spec: Omit<IPodSpec, "containers" | "volumes"> & { containers: [Container, ...Container[]]; volumes: IVolume[] };
}

const list = z.array(z.unknown());

export const staticPodSchema = shaped<StaticPod>(
  z.object({
    spec: z.object({
      volumes: list,
      containers: z.tuple([z.object({ command: list, volumeMounts: list })], z.unknown()),
    }),
  }),
);
