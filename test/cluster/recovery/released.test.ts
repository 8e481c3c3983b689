import { RELEASES } from "../../fixtures/fixture";
import { describeRelease } from "../../support/released";

// `npm test` has the oldest.
RELEASES.slice(1).forEach(describeRelease);
