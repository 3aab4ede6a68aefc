/** The Claude Agent SDK's `sessionStore`, served by a sessync daemon. */

import { randomUUID } from "node:crypto";
import { resolve } from "node:path";

import { Queue, tryAgain } from "./backlog.js";
import { type Address, Daemon, SessyncError } from "./daemon.js";

export { SessyncError };

export interface Options extends Address {
  /** See only this tenant's sessions, in any directory. */
  tenant?: string;
  /** Also serve the sessions that belong in this directory, with their paths remapped. */
  cwd?: string;
  /** Let any project key load and continue any session by its id, a tenant's too. */
  anyProject?: boolean;
}

export interface SessionKey {
  projectKey: string;
  sessionId: string;
  subpath?: string;
}

export interface Entry {
  type: string;
  uuid?: string;
  timestamp?: string;
  [field: string]: unknown;
}

export interface ListedSession {
  sessionId: string;
  mtime: number;
}

export interface SessionSummary extends ListedSession {
  data: Record<string, unknown>;
}

interface Listed {
  session_id: string;
  mtime: number;
  data: Record<string, unknown>;
}

/** Pass it as `options.sessionStore`. An instance holds no connection, so one for each request is cheap. */
export class SessyncStore {
  readonly #daemon: Daemon;
  readonly #caller: object;
  readonly #queues = new Map<string, Queue>();

  constructor(options: Options = {}) {
    const { tenant, cwd, anyProject } = options;
    const isTenant = "tenant" in options;
    // A customer's id that is missing must not mean "no tenant".
    if ((isTenant && (typeof tenant !== "string" || !tenant)) || cwd === "") {
      throw new SessyncError("tenant or cwd is empty. Give it text, or leave it out.", "UsageError");
    }
    this.#daemon = new Daemon(options);
    this.#caller = {
      tenant,
      cwd: cwd === undefined ? undefined : resolve(cwd),
      any_project: anyProject,
      current_dir: process.cwd(),
      client: randomUUID(),
    };
    // The daemon then leaves the run's local transcript alone. Any later call tells it too.
    if (isTenant) this.#call("open", {}).catch(() => undefined);
  }

  /** Resolves once the entries are durable. A batch that meets an outage is kept, and sent later. */
  async append(key: SessionKey, entries: Entry[]): Promise<void> {
    const lines = entries.map((entry) => `${JSON.stringify(entry)}\n`).join("");
    if (entries.length) await this.#queue(key).append(key.subpath, lines, entries.length);
  }

  async load(key: SessionKey): Promise<Entry[] | null> {
    const entries = await this.#queue(key).afterWaiting(() => this.#call<Entry>("load", key));
    return entries.length ? entries : null;
  }

  async listSessions(projectKey: string): Promise<ListedSession[]> {
    const listed = await this.#call<Listed>("list-sessions", { projectKey });
    return listed.map(({ session_id, mtime }) => ({ sessionId: session_id, mtime }));
  }

  async listSessionSummaries(projectKey: string): Promise<SessionSummary[]> {
    const listed = await this.#call<Listed>("list-session-summaries", { projectKey });
    return listed.map(({ session_id, mtime, data }) => ({ sessionId: session_id, mtime, data }));
  }

  /** A whole session is removed for good. A subpath stays in the session's history. */
  async delete(key: SessionKey): Promise<void> {
    const queue = this.#queue(key);
    if (key.subpath !== undefined) {
      await queue.afterWaiting(() => this.#call("delete", key));
    } else {
      await queue.inTurn(() => this.#call("delete", key).then(() => queue.forget()));
    }
  }

  async listSubkeys({ projectKey, sessionId }: SessionKey): Promise<string[]> {
    const listed = await this.#call<{ subpath: string }>("list-subkeys", { projectKey, sessionId });
    return listed.map(({ subpath }) => subpath);
  }

  /** Sends what waits. Resolves to whether every entry given so far, or one session's, is stored. */
  async flush(sessionId?: string): Promise<boolean> {
    return (await this.#unstored(sessionId)) === undefined;
  }

  /** Sends what waits. If anything is not stored, it rejects with an error that names it. */
  async close(): Promise<void> {
    const failure = await this.#unstored();
    if (failure) throw failure;
  }

  async #unstored(sessionId?: string): Promise<SessyncError | undefined> {
    const queues = [...this.#queues.values()].filter(
      (queue) => sessionId === undefined || queue.sessionId === sessionId,
    );
    const cause = (await Promise.all(queues.map(tryAgain))).find(Boolean);
    const parts = queues.map((queue) => queue.unstored).filter(Boolean);
    if (!parts.length) return undefined;
    const message = `${cause?.message ?? "A batch was given up."}\nNot stored: ${parts.join(", ")}.`;
    return new SessyncError(message, cause?.kind ?? "SessyncError", cause?.status);
  }

  #queue({ projectKey, sessionId }: SessionKey): Queue {
    const name = JSON.stringify([projectKey, sessionId]);
    const queue =
      this.#queues.get(name) ??
      new Queue(
        sessionId,
        ({ subpath, number, lines }) =>
          this.#call("append", { projectKey, sessionId, subpath }, number, lines),
        () => this.#queues.delete(name),
      );
    this.#queues.set(name, queue);
    return queue;
  }

  #call<T>(route: string, key: Partial<SessionKey>, batch?: number, lines?: string): Promise<T[]> {
    const about = { project_key: key.projectKey, session_id: key.sessionId, subpath: key.subpath };
    return this.#daemon.call<T>(route, { ...this.#caller, ...about, batch }, lines);
  }
}
