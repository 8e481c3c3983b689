// The API server also presents cross-signed CAs, for clients that trust a company's CA, or one from before a rotation.
// kubeadm leaves those out whenever it writes the certificate, so a path unit puts them back.
import { unitFile } from "../config/render/units";
import { managed } from "../runtime/managed";
import { holds } from "../runtime/reads";
import { Remote } from "../runtime/remote";
import { converge, onlyIf, type Step } from "../runtime/step";
import { writeFile } from "../scripts/files";
import { lines, PREAMBLE, sh } from "../scripts/script";
import { enable, isRunning, systemctl, unitPath } from "../scripts/systemd";
import { CROSS_SIGNED_FILE } from "../stored/credentials";
import { CONFIG_DIR, PKI_DIR, UNIT_DIR } from "../stored/paths";
import { sharedFile } from "./credential-record";

const UNIT = "pulumi-kubeadm-chain";
const SCRIPT = `${CONFIG_DIR}/chain.sh`;
const CERTIFICATE = `${PKI_DIR}/apiserver.crt`;

/** Succeeds if there is a certificate, and it lacks the chain. */
const lacksChain = sh`[ -s ${CERTIFICATE} ] && [ "$(grep -c 'BEGIN CERTIFICATE' ${CERTIFICATE})" = 1 ]`;

export function keepCertificateChain(remote: Remote): Step {
  const name = "keep the API server's certificate chain";
  const Unit = { Description: "Adds the cross-signed CAs to the API server's certificate", StartLimitIntervalSec: "0" };
  const script = lines([PREAMBLE, sh`if ${lacksChain}; then cat ${CROSS_SIGNED_FILE} >>${CERTIFICATE}; fi`]);
  const step = managed(remote, {
    name,
    files: [
      { path: SCRIPT, content: `${script.text}\n` },
      {
        path: unitPath(UNIT),
        content: unitFile({ Unit, Service: { Type: "oneshot", ExecStart: `/bin/sh ${SCRIPT}` } }),
      },
      {
        path: `${UNIT_DIR}/${UNIT}.path`,
        content: unitFile({ Unit, Path: { PathChanged: CERTIFICATE }, Install: { WantedBy: "paths.target" } }),
      },
    ],
    checks: {
      [`${UNIT}.path is off`]: isRunning(`${UNIT}.path`),
      "the API server's certificate lacks the cross-signed CAs": sh`! { ${lacksChain}; }`,
    },
    activate: lines([enable(`${UNIT}.path`), systemctl("restart", `${UNIT}.path`), systemctl("start", UNIT)]),
  });
  return onlyIf(() => holds(remote, sh`[ -e ${CROSS_SIGNED_FILE} ]`), step);
}

/** The API server loads its certificate again as it runs. With an empty `chain`, the unit goes too. */
export const replaceCertificateChain = (remote: Remote, chain: string): Promise<void> =>
  remote.exclusively(async () => {
    const draft = `${CERTIFICATE}.new`;
    const file = chain
      ? writeFile(sharedFile(CROSS_SIGNED_FILE, chain))
      : sh`systemctl -q disable --now ${`${UNIT}.path`} || true
        rm -f ${CROSS_SIGNED_FILE} ${SCRIPT} ${unitPath(UNIT)} ${`${UNIT_DIR}/${UNIT}.path`}`;
    remote.task.hasChanged = true;
    // The file comes last, since it is what shows that this is done.
    await remote.run(
      "change the API server's certificate chain",
      sh`${chain ? sh`:` : sh`systemctl stop ${`${UNIT}.path`} || true`}
      cp -p ${CERTIFICATE} ${draft}
      { sed '/END CERTIFICATE/q' ${CERTIFICATE}; printf %s ${chain}; } >${draft}
      sync ${draft}; mv -f ${draft} ${CERTIFICATE}
      ${file}`,
    );
    await converge(remote, [keepCertificateChain(remote)]);
  });
