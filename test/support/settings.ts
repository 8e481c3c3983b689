import { parseCluster } from "../../provider/config/settings";

export const clusterSettings = (name: string, args: unknown) => parseCluster(name, args).settings;
