import { stringify } from "yaml";

/** Kubernetes reads YAML 1.1, where a bare `on` or `0755` is no string, so every string is quoted. */
export const toYaml = (...documents: object[]): string =>
  documents
    .map((document) =>
      stringify(document, {
        version: "1.1",
        defaultStringType: "QUOTE_DOUBLE",
        defaultKeyType: "PLAIN",
        doubleQuotedAsJSON: true,
        aliasDuplicateObjects: false,
        lineWidth: 0,
      }),
    )
    .join("---\n");
