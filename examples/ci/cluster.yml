# For .github/workflows/ of the repository that holds your program. It previews pull requests, applies main, and heals hourly.
#
# The token decrypts the administrator's kubeconfig, and a preview runs the pull request's own code with it. So keep it
# only in the two environments below: prod-preview with required reviewers, and prod limited to the main branch.
name: cluster

on:
  pull_request:
  push:
    branches: [main]
  schedule:
    - cron: "17 * * * *"

permissions:
  contents: read

jobs:
  # A preview opens no SSH connection, so it needs neither the key nor a route to the machines.
  preview:
    if: github.event_name == 'pull_request'
    runs-on: ubuntu-latest
    environment: prod-preview
    steps:
      - uses: actions/checkout@v4
      - uses: actions/setup-node@v4
        with: { node-version: 22 }
      - uses: pulumi/actions@v6
      - run: npm ci
      - run: pulumi preview --diff --stack prod
        env:
          PULUMI_ACCESS_TOKEN: ${{ secrets.PULUMI_ACCESS_TOKEN }}

  apply:
    if: github.event_name != 'pull_request'
    runs-on: self-hosted
    environment: prod
    concurrency: { group: prod, cancel-in-progress: false }
    steps:
      - uses: actions/checkout@v4
      - uses: actions/setup-node@v4
        with: { node-version: 22 }
      - uses: pulumi/actions@v6
      - run: npm ci
      - run: pulumi up --refresh --yes --stack prod
        env:
          PULUMI_ACCESS_TOKEN: ${{ secrets.PULUMI_ACCESS_TOKEN }}
          # The program has ssh: { privateKey: { env: "SSH_KEY" } }.
          SSH_KEY: ${{ secrets.SSH_KEY }}
