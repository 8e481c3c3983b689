import { describeSummaries } from "../support/summaries";

describeSummaries(2);
