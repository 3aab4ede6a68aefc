// The SDK's own checks. It needs a daemon whose store is the directory in SESSYNC_STORE.

import { rm } from "node:fs/promises";
import { test } from "node:test";

import type { SessionStore } from "@anthropic-ai/claude-agent-sdk";
import { runSessionStoreConformance } from "@anthropic-ai/claude-agent-sdk/testing";
import { SessyncStore } from "sessync";

// A check of a method that is missing would pass, so the type demands them all.
async function emptyStore(): Promise<Required<SessionStore>> {
  for (const area of ["sessions", "catalog"]) {
    await rm(`${process.env.SESSYNC_STORE}/${area}`, { recursive: true, force: true });
  }
  return new SessyncStore();
}

runSessionStoreConformance(emptyStore, { test });
