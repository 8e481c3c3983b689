import { expect } from "chai";
import { scrubText, withoutUsersText } from "../../provider/plan/scrub";

describe("scrubbing a bug report", () => {
  const secret = [
    "--oidc-client-secret=hunter2 --v=2",
    "kubeadm join --token hunter2 --v=2",
    'password = "a hunter2 b"',
    'password: "a hunter2 b"',
    "  token: hunter2",
    '{"access_key":"hunter2"}',
    String.raw`msg="{\"password\":\"hunter2\"}"`,
    "DB_PASSWORD=ab,hunter2",
    "password=/hunter2",
    "EnvVar{Name:DSN,Value:a hunter2,ValueFrom:nil,}",
    "GET https://hunter2@mirror.example.com/x",
    "proxy http://me:a@hunter2@proxy:3128",
    "https://bucket.example.com/x?X-Amz-Signature=hunter2",
    "Authorization: Bearer hunter2hunter2hunter2",
    "eyJhbGciOiJSUzI1.eyJhdWQiOlsi.hunter2",
    "data LS0tLS1CRUdJTihunter2",
  ];
  for (const text of secret)
    it(`masks the secret in ${text}`, () => expect(scrubText(text)).to.include("[secret]").and.not.include("hunter2"));

  const harmless = [
    "couldn't get secret: not found",
    'Post "https://10.0.0.1:6443/api/v1/serviceaccounts/x/token": dial tcp: connection refused',
    "--enable-bootstrap-token-auth=true",
    "--token-auth-file=/etc/kubernetes/tokens.csv",
    "--use-service-account-credentials=true",
  ];
  for (const text of harmless) it(`leaves ${text}`, () => expect(scrubText(text)).to.equal(text));

  it("takes the user's own text out of the state, and names the variables that logs must not repeat", () => {
    const hidden: string[] = [];
    const state = {
      files: { "/a": { content: "x", mode: "600" } },
      hooks: [{ run: "x", env: { API_TOKEN: "one", STAGE: "two" } }],
    };
    expect(withoutUsersText(state, (text) => hidden.push(text))).to.deep.equal({
      files: { "/a": { content: "[secret]", mode: "600" } },
      hooks: [{ run: "[secret]", env: "[secret]" }],
    });
    expect(hidden).to.deep.equal(["one"]);
  });
});
