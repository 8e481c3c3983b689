# For .github/workflows/ of the repository that holds your program. It previews pull requests, applies main, and heals hourly.
name: cluster

on:
  pull_request:
  push:
    branches: [main]
  schedule:
    - cron: "17 * * * *"

permissions:
  contents: read

env:
  PULUMI_ACCESS_TOKEN: ${{ secrets.PULUMI_ACCESS_TOKEN }}

jobs:
  # A preview opens no SSH connection, so it needs neither the key nor a route to the machines.
  preview:
    if: github.event_name == 'pull_request'
    runs-on: ubuntu-latest
    steps:
      - uses: actions/checkout@v4
      - uses: actions/setup-node@v4
        with: { node-version: 22 }
      - uses: pulumi/actions@v6
      - run: npm ci
      - run: pulumi preview --diff --stack prod

  apply:
    if: github.event_name != 'pull_request'
    runs-on: self-hosted
    concurrency: { group: prod, cancel-in-progress: false }
    steps:
      - uses: actions/checkout@v4
      - uses: actions/setup-node@v4
        with: { node-version: 22 }
      - uses: pulumi/actions@v6
      - run: npm ci
      - run: pulumi up --refresh --yes --stack prod
        env:
          # The program has ssh: { privateKey: { env: "SSH_KEY" } }.
          SSH_KEY: ${{ secrets.SSH_KEY }}
