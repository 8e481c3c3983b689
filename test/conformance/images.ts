// Kubernetes' e2e programs, and stand-ins for the images that its conformance tests run, from Debian's and Go's packages.
import { readFileSync } from "node:fs";
import { join } from "node:path";
import { once } from "../lab/build/cache";
import { goPrograms } from "../lab/build/go";
import { buildLayer, BUSYBOX_RECIPE } from "../lab/build/images";
import { type Launch, pushImage, repositoryAndTag } from "../lab/build/registry";
import { bootstrap } from "../lab/build/roots";
import { REQUIRE_KUBERNETES } from "../lab/build/upstream";
import { bash, exec } from "../lab/exec";
import { BUILD_DIR } from "../lab/settings";

/** Returns the folder of e2e.test, ginkgo and the programs of the images. */
export const buildE2e = (version: string): Promise<string> =>
  goPrograms(
    "e2e",
    version,
    `${REQUIRE_KUBERNETES}
    go test -c -vet=off -trimpath -ldflags "-s -w $stamp" -o bin/e2e.test k8s.io/kubernetes/test/e2e
    build bin/ k8s.io/kubernetes/test/images/{agnhost,nonewprivs} k8s.io/sample-apiserver github.com/onsi/ginkgo/v2/ginkgo`,
  );

const TOOLS_ROOT = join(BUILD_DIR, "e2e-tools-root");
const TOOLS = "bind9-dnsutils,busybox,curl,iproute2,netcat-openbsd,nginx,passwd,procps,socat";

/** The commands that the tests run in pods. Busybox fills in for the rest of what Alpine has. */
async function toolsLayer(): Promise<Buffer> {
  await bootstrap("trixie", TOOLS_ROOT, ["--variant=essential", `--include=${TOOLS}`]);
  await bash(
    `cd "$1"; chroot . sh -ec '/usr/bin/busybox --install -s /usr/bin; ln -sf bash /usr/bin/sh
      useradd -u 1000 user-defined-in-image; groupadd -g 50000 -U user-defined-in-image group-defined-in-image'
    tar -cf "$1.tar" --exclude './dev/*' .`,
    TOOLS_ROOT,
  );
  return readFileSync(`${TOOLS_ROOT}.tar`);
}

const ACCOUNTS = `mkdir -p etc home root var
  printf '%s\\n' root:x:0:0:root:/root:/bin/sh nobody:x:65534:65534:nobody:/home:/bin/false >etc/passwd
  printf '%s\\n' root:x:0: nobody:x:65534: >etc/group`;

/** By the image's name: its layers, and what it starts. */
async function standIns(programs: string): Promise<Record<string, [Buffer[], Launch]>> {
  const layer = (finish: string, copied?: string[]) => buildLayer({ programs: copied, finish }, programs);
  const tools = await toolsLayer();
  const agnhost = await layer(`cp "$built/agnhost" .; ln -s agnhost agnhost-2; mkdir uploads
    openssl req -x509 -newkey rsa:2048 -nodes -days 3650 -subj /CN=localhost -keyout localhost.key -out localhost.crt 2>/dev/null
    chmod 644 localhost.key
    # The test of image volumes knows the image by this name.
    mkdir etc; echo 'NAME="Debian, standing in for Alpine Linux"' >etc/os-release`);
  const picture = async (name: string): Promise<[Buffer[], Launch]> => [
    [tools, agnhost, await layer(`echo '{ "image": "${name}.jpg" }' >data.json`)],
    { Entrypoint: ["/agnhost"], Cmd: ["test-webserver"] },
  ];
  const page = await layer(`mkdir -p etc/nginx
    echo 'events {} http { server { listen 80; listen [::]:80; root /usr/share/nginx/html; } }' >etc/nginx/nginx.conf`);
  // Debian's busybox sh drops variables with names such as "data-1", which the tests that run `sh` expect to see.
  // One that runs `/bin/sh` expects busybox's own error message.
  const busybox = await layer(`${BUSYBOX_RECIPE.finish}; ln -s /usr/bin/bash usr/local/bin/sh; ${ACCOUNTS}`, [
    ...BUSYBOX_RECIPE.programs!,
    "/usr/bin/bash",
  ]);
  return {
    agnhost: [[tools, agnhost], { Entrypoint: ["/agnhost"], Cmd: ["pause"] }],
    busybox: [[busybox], { Cmd: ["sh"] }],
    "glibc-dns-testing": [[tools], { Cmd: ["bash"] }],
    kitten: await picture("kitten"),
    nautilus: await picture("nautilus"),
    nginx: [[tools, page], { Cmd: ["nginx", "-g", "daemon off;"] }],
    nonewprivs: [[await layer('install -m 6755 "$built/nonewprivs" usr/local/bin/nnp')], { Cmd: ["nnp"] }],
    "sample-apiserver": [[await layer('cp "$built/sample-apiserver" .')], { Entrypoint: ["/sample-apiserver"] }],
  };
}

/** Pushes each stand-in under every tag that the suite asks for. */
export async function pushE2eImages(version: string): Promise<void> {
  const programs = await buildE2e(version);
  await once(`e2e-images-${version}`, async () => {
    const images = await standIns(programs);
    const listed = await exec([join(programs, "e2e.test"), "--list-images"]);
    for (const image of listed.match(/^registry\.k8s\.io\/e2e-test-images\/.*/gm) ?? []) {
      const [repository, tag] = repositoryAndTag(image);
      const standIn = images[repository.replace("e2e-test-images/", "")];
      if (standIn) await pushImage(repository, tag, ...standIn);
    }
  });
}
