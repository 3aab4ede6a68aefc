/** Sends each session's batches in order, and keeps those that an outage holds up. */

import { SessyncError } from "./daemon.js";

const MAX_WAITING_CHARS = 128 << 20;
const RETRY_MS = 5000;
/** With these the batch itself, or its session, is at fault, and would fail again. */
const FOR_GOOD = [400, 413, 500];

export interface Batch {
  /** Tells the daemon a retry from an equal batch that follows. */
  readonly number: number;
  readonly subpath: string | undefined;
  readonly lines: string;
  readonly count: number;
  /** Its own call has failed, so nobody waits for the result. */
  isAbandoned: boolean;
  failure?: SessyncError;
}

/** The queues that still hold batches, for the handlers at the end of the process. */
const unsent = new Set<Queue>();
let batchesMade = 0;
let hasHandlers = false;

/** Later messages name a batch's entries as their parents, so none is ever passed over. */
export class Queue {
  #waiting: Batch[] = [];
  #lost = new Set<Batch>();
  /** The last to enter, unless its caller has seen it succeed. */
  #mayComeAgain: Batch | undefined;
  #turn: Promise<unknown> = Promise.resolve();
  #users = 0;
  #timer: NodeJS.Timeout | undefined;
  hasHadLastTry = false;

  /** @param onIdle Called when there is nothing left to remember. */
  constructor(
    readonly sessionId: string,
    readonly send: (batch: Batch) => Promise<unknown>,
    readonly onIdle: () => void,
  ) {}

  get waitingChars(): number {
    return this.#waiting.reduce((sum, batch) => sum + batch.lines.length, 0);
  }

  /** What is not stored, in words. Empty if all is. */
  get unstored(): string {
    const count = [...this.#waiting, ...this.#lost].reduce((sum, batch) => sum + batch.count, 0);
    return count ? `${count} ${count === 1 ? "entry" : "entries"} of session ${this.sessionId}` : "";
  }

  async append(subpath: string | undefined, lines: string, count: number): Promise<void> {
    const batch = this.#enter(subpath, lines, count);
    return this.inTurn(async () => {
      try {
        await this.#drain(batch);
      } catch (error) {
        batch.isAbandoned = true;
        throw this.#keep(batch, error as SessyncError);
      }
      if (batch.failure) throw batch.failure;
      if (this.#mayComeAgain === batch) this.#mayComeAgain = undefined;
    });
  }

  /** Sends what waits, and then runs a job. Rejects if the daemon or the store is down. */
  afterWaiting<T>(job: () => Promise<T>): Promise<T> {
    const last = this.#waiting.at(-1);
    return this.inTurn(() => this.#drain(last).then(job));
  }

  /** Runs a job once the earlier calls have ended. */
  async inTurn<T>(job: () => Promise<T>): Promise<T> {
    const result = this.#turn.then(job);
    this.#turn = result.catch(() => undefined);
    this.#users++;
    try {
      return await result;
    } finally {
      this.#users--;
      this.#review();
    }
  }

  /** Drops what nobody waits for, as the session is deleted. */
  forget(): void {
    this.#waiting = this.#waiting.filter((batch) => !batch.isAbandoned);
    this.#lost.clear();
    this.#mayComeAgain = undefined;
  }

  /** The SDK's retry of a batch takes that batch's place. */
  #enter(subpath: string | undefined, lines: string, count: number): Batch {
    const last = this.#mayComeAgain;
    if (last && (last.isAbandoned || last.failure) && last.subpath === subpath && last.lines === lines) {
      if (this.#lost.delete(last)) this.#waiting.push(last);
      return Object.assign(last, { isAbandoned: false, failure: undefined });
    }
    this.#mayComeAgain = { number: ++batchesMade, subpath, lines, count, isAbandoned: false };
    this.#waiting.push(this.#mayComeAgain);
    if (last && this.#lost.delete(last)) this.#lost.add({ ...last, lines: "" });
    return this.#mayComeAgain;
  }

  async #drain(last: Batch | undefined): Promise<void> {
    for (const batch of this.#waiting.slice(0, last ? this.#waiting.indexOf(last) + 1 : 0)) {
      try {
        await this.send(batch);
        this.#waiting = this.#waiting.filter((other) => other !== batch);
      } catch (error) {
        if (!FOR_GOOD.includes((error as SessyncError).status ?? 0)) throw error;
        this.#giveUp(batch, error as SessyncError);
        if (batch.isAbandoned) warn(`${this.unstored} can't be stored. ${(error as Error).message}`);
      }
    }
  }

  #giveUp(batch: Batch, failure: SessyncError): void {
    this.#waiting = this.#waiting.filter((other) => other !== batch);
    batch.failure = failure;
    this.#lost.add(batch === this.#mayComeAgain ? batch : { ...batch, lines: "" });
  }

  /** Returns the error for the batch's caller. */
  #keep(batch: Batch, cause: SessyncError): SessyncError {
    const all = [...new Set(unsent).add(this)];
    if (all.reduce((sum, queue) => sum + queue.waitingChars, 0) <= MAX_WAITING_CHARS) return cause;
    const full = new SessyncError(
      `${cause.message} ${MAX_WAITING_CHARS >> 20} MiB of entries are waiting, so this batch of ` +
        `session ${this.sessionId} could not be kept.`,
      cause.kind,
      cause.status,
    );
    this.#giveUp(batch, full);
    return full;
  }

  #review(): void {
    clearTimeout(this.#timer);
    if (this.#waiting.length === 0) {
      unsent.delete(this);
      this.hasHadLastTry = false;
      if (!this.#users && !this.#lost.size && !this.#mayComeAgain) this.onIdle();
      return;
    }
    unsent.add(this);
    this.#timer = setTimeout(() => void tryAgain(this), RETRY_MS).unref();
    if (!hasHandlers) {
      hasHandlers = true;
      process.on("beforeExit", lastTry).on("exit", reportUnsent);
    }
  }
}

/** Resolves to the failure, if there was one. */
export function tryAgain(queue: Queue): Promise<SessyncError | undefined> {
  return queue.afterWaiting(async () => undefined).catch((error: SessyncError) => error);
}

function lastTry(): void {
  for (const queue of [...unsent].filter((queue) => !queue.hasHadLastTry)) {
    queue.hasHadLastTry = true;
    void tryAgain(queue);
  }
}

function reportUnsent(): void {
  const parts = [...unsent].map((queue) => queue.unstored);
  // A warning would be printed on the next tick, which never comes.
  if (parts.length) console.error(`sessync: the process is ending. Not stored: ${parts.join(", ")}.`);
}

function warn(message: string): void {
  process.emitWarning(message, "SessyncWarning");
}
