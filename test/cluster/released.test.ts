import { describeRelease } from "../support/released";

describeRelease("format-1");
