// The real engine, and no hosts: previews of an imported state contact none.
import { expect } from "chai";
import { fixtureSpec, fixtureState, importState } from "../fixtures/fixture";
import { code, program } from "../support/program";
import { Stack } from "../support/stack";

const SECRET = "openSesame42";
const secret = code(`pulumi.secret("${SECRET}")`);

describe("one secret in a class", function () {
  this.timeout(10 * 60_000).slow(0);
  let stack: Stack;
  before(async () => {
    stack = await Stack.create();
    await importState(stack, fixtureState());
  });
  after(() => stack?.remove());

  function withClasses(...clusterClass: object[]) {
    const spec = fixtureSpec();
    return stack.write(program({ ...spec, cluster: { ...spec.cluster, clusterClass } }));
  }

  it("is in no preview, and masks no path or flag of any layer", async () => {
    const edited = withClasses(
      { controlPlane: { files: { "/etc/kubernetes/extra": { content: "plain" } } } },
      { apiServer: { extraArgs: { "event-ttl": "2h", "oidc-client-id": secret } } },
      { apiServer: { extraArgs: ["--audit-log-maxage=3"] } },
    );
    for (const view of ["--json", "--diff"]) expect((await edited.run("preview", view)).output).not.to.include(SECRET);
    const plan = (await edited.preview()).flatMap((step) => step.plan).join("\n");
    expect(plan).not.to.include("[secret]");
    expect(plan)
      .to.include("--event-ttl comes from clusterClass[1]")
      .and.include("--oidc-client-id comes from clusterClass[1]")
      .and.include("--audit-log-maxage comes from clusterClass[2]");
  });

  it("masks no other value in an error", async () => {
    const output = await withClasses(
      { apiServer: { extraArgs: { "oidc-client-id": secret } } },
      {
        backup: { directory: "/var/backups/kubernetes" },
        nodeDefaults: { hostAliases: { db: code('pulumi.output("https://192.0.2.9")') } },
      },
    ).failure("preview");
    expect(output).to.include("https://192.0.2.9").and.not.include(SECRET);
  });

  it("is masked in an error about itself", async () => {
    const output = await withClasses({}, { nodeDefaults: { hostAliases: { db: secret } } }).failure("preview");
    expect(output).to.include("hostAliases.db").and.not.include(SECRET);
  });
});
