name: high-availability
description: Three control planes behind a virtual IP, and workers that leave gracefully.
runtime: nodejs
main: index.ts
