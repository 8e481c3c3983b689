// containerd 2.3 moved its servers' settings into plugins. Format 4 ignores the old places without a word, and earlier
// releases ignore the new ones, so each setting is written where the machine's containerd reads it.
import { type Bag, valueAt } from "../values/objects";
import { mergeTables, subtractTables } from "../values/toml";

type Move = [section: string[], plugin: string[]];

const server = (name: string): string[] => ["plugins", `io.containerd.server.v1.${name}`];
const sameKeys = (section: string, ...keys: string[]): Move[] =>
  keys.map((key) => [
    [section, key],
    [...server(section), key],
  ]);
const SOCKET = ["address", "uid", "gid"];

const MOVES: Move[] = [
  ...sameKeys("debug", ...SOCKET),
  ...sameKeys("ttrpc", ...SOCKET),
  ...sameKeys("grpc", ...SOCKET, "max_recv_message_size", "max_send_message_size"),
  ...["address", "tls_ca", "tls_cert", "tls_key", "tls_common_name"].map((key): Move => [
    ["grpc", `tcp_${key}`],
    [...server("grpc-tcp"), key],
  ]),
  ...sameKeys("metrics", "address"),
  [
    ["metrics", "grpc_histogram"],
    ["plugins", "io.containerd.metrics.v1.grpc-prometheus", "grpc_histogram"],
  ],
];

const tableWith = (path: string[], value: unknown): Bag =>
  path.reduceRight<unknown>((inner, key) => ({ [key]: inner }), value) as Bag;

/** A setting that is given in both places keeps the value of the place that is read. */
const moved = (config: Bag, moves: Move[]): Bag =>
  moves.reduce((result, [from, to]) => {
    const value = valueAt(result, from);
    if (value === undefined) return result;
    return mergeTables(tableWith(to, value), subtractTables(result, tableWith(from, value)));
  }, config);

export const withServersInPlugins = (config: Bag): Bag => moved(config, MOVES);

export const withServersInSections = (config: Bag): Bag =>
  moved(
    config,
    MOVES.map(([section, plugin]) => [plugin, section]),
  );
