import { describeSummaries } from "../../support/summaries";

// This needs no lab, but takes minutes.
describeSummaries(499);
