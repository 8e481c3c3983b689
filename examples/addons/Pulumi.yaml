name: addons
description: metrics-server and a NetworkPolicy engine over SSH, and a Helm chart through the API.
runtime: nodejs
main: index.ts
