name: oidc
description: Sign-in through an OpenID Connect provider.
runtime: nodejs
main: index.ts
