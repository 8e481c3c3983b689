// A picture of a run: one row for each host, and a bar for each step.
import { unique } from "../config/values/objects";

export interface Span {
  row: string;
  step: string;
  /** In seconds from the start of the run. */
  start: number;
  end: number;
}

const [LEFT, WIDTH, ROW, TOP, CHARACTER] = [130, 1050, 26, 24, 6];
const COLOURS: [RegExp, string][] = [
  [/^kubeadm|restart|upgrade/, "#9ecae1"],
  [/^wait/, "#d9d9d9"],
  [/^(install|pull)/, "#a1d99b"],
];
const OTHER_COLOUR = "#fdd0a2";

const escaped = (text: string): string => text.replace(/[&<>]/g, (character) => `&#${character.charCodeAt(0)};`);
const label = (x: number, y: number, text: string): string =>
  `<text x="${x.toFixed(1)}" y="${y}">${escaped(text)}</text>`;

export function timelineSvg(spans: Span[], { commands, requests }: { commands: number; requests: number }): string {
  const rows = unique(spans.map(({ row }) => row)).sort(new Intl.Collator("en", { numeric: true }).compare);
  const total = spans.reduce((latest, { end }) => Math.max(latest, end), 1);
  const xOf = (seconds: number): number => LEFT + (seconds / total) * WIDTH;
  const height = TOP + rows.length * ROW;
  const tick = [1, 5, 10, 30, 60, 300].find((step) => total / step <= 15) ?? 1800;
  const ticks = Array.from({ length: Math.floor(total / tick) + 1 }, (_, index) => index * tick).map(
    (at) => `<path d="M${xOf(at).toFixed(1)} ${TOP - 6}V${height}" stroke="#eee"/>${label(xOf(at), 12, `${at} s`)}`,
  );
  const bars = spans.map(({ row, step, start, end }) => {
    const [x, y, width] = [xOf(start), TOP + rows.indexOf(row) * ROW, xOf(end) - xOf(start)];
    const colour = COLOURS.find(([pattern]) => pattern.test(step))?.[1] ?? OTHER_COLOUR;
    const title = `<title>${escaped(step)}: ${(end - start).toFixed(1)} s</title>`;
    const bar = `<rect x="${x.toFixed(1)}" y="${y}" width="${width.toFixed(1)}" height="${ROW - 6}" fill="${colour}" stroke="#fff" stroke-width="0.5">${title}</rect>`;
    return width > 5 * CHARACTER ? bar + label(x + 2, y + 14, step.slice(0, width / CHARACTER)) : bar;
  });
  return [
    `<svg xmlns="http://www.w3.org/2000/svg" width="${LEFT + WIDTH + 40}" height="${height + ROW}" font-family="sans-serif" font-size="11">`,
    '<rect width="100%" height="100%" fill="#fff"/>',
    ...ticks,
    ...rows.map((row, index) => label(4, TOP + index * ROW + 14, row.slice(0, LEFT / CHARACTER))),
    ...bars,
    label(LEFT, height + 16, `Round trips: ${commands} commands over SSH, and ${requests} requests through it`),
    "</svg>\n",
  ].join("\n");
}
