name: fleet
description: One class, stamped out as dev, staging and prod.
runtime: nodejs
main: index.ts
