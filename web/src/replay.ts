// Plays the past, and passes over the times in which nothing happened around the view.
import { bind, byId, say } from "./dom";
import { REPLAY_FRAME_MS } from "./fleet";
import { at, atMs, goLive } from "./moment";
import * as state from "./state";
import { sleep, task } from "./tasks";
import { iso } from "./time";
import { edge, timeWindow } from "./timeline";

const USUAL_SPEED = "60";
/** A silence is skipped if it would take longer than this to sit through, and is longer than the pause between reports. */
const PATIENCE_MS = 2000;
const MIN_SILENCE_MS = 60_000;

async function play(signal: AbortSignal): Promise<void> {
  if (atMs() === undefined) {
    const start = timeWindow()?.[0];
    state.set(start === undefined ? { playing: null } : at(start));
  }
  // No event lies between these, so there is no need to ask again.
  let quiet = { from: 0, to: 0 };
  for (await sleep(REPLAY_FRAME_MS); !signal.aborted; await sleep(REPLAY_FRAME_MS)) {
    const [now = 0, speed] = [atMs(), Number(state.get("speed")) || Number(USUAL_SPEED)];
    if (now < quiet.from || now >= quiet.to) {
      const next = await edge("asc", { from: iso(now + 1), to: iso(Math.max(Date.now(), now + 1)) });
      // The user may have moved the slider meanwhile.
      if (signal.aborted || atMs() !== now) continue;
      if (next === undefined) return goLive();
      quiet = { from: now, to: next };
    }
    const isSilence = quiet.to - now > Math.max(PATIENCE_MS * speed, MIN_SILENCE_MS);
    state.set(at(isSilence && byId<HTMLInputElement>("skip").checked ? quiet.to : now + REPLAY_FRAME_MS * speed));
  }
}

export function startReplay(): void {
  bind("speed", "speed", USUAL_SPEED);
  byId("play").onclick = () => state.set({ playing: state.get("playing") ? null : "yes" });
  task(["playing"], byId("moment"), async (signal) => {
    say(byId("play"), state.get("playing") ? "Pause" : "Replay");
    if (state.get("playing")) await play(signal);
  });
}
