// The teaching page. state.js polls the server, and each part below draws itself from what that heard.

import { keepAnswering } from "./answers.js";
import { settleAfterReload } from "./changes.js";
import { startClasses } from "./classes.js";
import { openClass, startCorrections } from "./corrections.js";
import { startDrops } from "./drops.js";
import { startEditor } from "./editor.js";
import { startExports } from "./exports.js";
import { startInbox } from "./inbox.js";
import { startRecent } from "./recent.js";
import { startRegions } from "./regions.js";
import { startReview } from "./review.js";
import { startStage } from "./stage.js";
import { keepFresh } from "./state.js";
import { startStatus } from "./status.js";
import { startStrictness } from "./strictness.js";
import { startTabs } from "./tabs.js";

startStatus();
// Before the rest, which use its list of classes.
startClasses(openClass);
startStage();
startRecent();
startRegions();
startEditor();
startCorrections();
startDrops();
startInbox();
startReview();
startStrictness();
startExports();
startTabs();
keepFresh();
keepAnswering();
settleAfterReload();
