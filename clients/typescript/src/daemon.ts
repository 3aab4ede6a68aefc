/** Requests to the daemon's /v1/store routes. Both directions are lines of JSON. */

import { readdir, readFile } from "node:fs/promises";
import http from "node:http";
import https from "node:https";
import { connect } from "node:net";
import { homedir } from "node:os";
import { isAbsolute, join } from "node:path";

const SILENCE_MS = 120_000;

export interface Address {
  /** The daemon's socket. The default is that of this user's one running daemon. */
  socketPath?: string;
  /** The daemon's `--listen` address instead, such as `http://127.0.0.1:9477`. */
  url?: string;
  /** With `url`: the daemon's `SESSYNC_TOKEN`. The default is that variable. */
  token?: string;
}

export class SessyncError extends Error {
  override name = "SessyncError";

  /**
   * @param kind The daemon's name for it, such as `StoreUnavailableError`, or `NoDaemon`.
   * @param status The HTTP status, if the daemon answered.
   */
  constructor(
    message: string,
    readonly kind: string,
    readonly status?: number,
  ) {
    super(message);
  }
}

export class Daemon {
  readonly #socketPath: string | undefined;
  readonly #url: URL | undefined;
  readonly #token: string | undefined;

  constructor({ socketPath, url, token = process.env.SESSYNC_TOKEN }: Address) {
    if (socketPath !== undefined && url !== undefined) {
      throw new SessyncError("Give socketPath or url, not both.", "UsageError");
    }
    if (socketPath === "" || (url !== undefined && !(/^https?:/i.test(url) && URL.canParse(url)))) {
      throw new SessyncError(
        "Give a socket's path as socketPath, or a url such as http://127.0.0.1:9477.",
        "UsageError",
      );
    }
    this.#socketPath = socketPath;
    this.#url = url === undefined ? undefined : new URL(url.replace(/\/*$/, "/"));
    this.#token = token?.trim();
  }

  /** Resolves to the lines of the whole reply. `lines` holds the entries, if the route takes any. */
  async call<T>(route: string, head: object, lines = ""): Promise<T[]> {
    try {
      const reply = await this.#send(`v1/store/${route}`, `${JSON.stringify(head)}\n${lines}`);
      if (reply.statusCode !== 200) throw await refusal(reply);
      const values: T[] = [];
      for await (const line of linesOf(reply)) values.push(JSON.parse(line) as T);
      return values;
    } catch (error) {
      if (error instanceof SessyncError) throw error;
      const cause = (error as NodeJS.ErrnoException).code ?? (error as Error).name;
      const where = this.#url?.origin ?? this.#socketPath ?? "its socket";
      throw new SessyncError(
        `No whole answer came from the sessync daemon at ${where} (${cause}). Check that it runs.`,
        "NoDaemon",
      );
    }
  }

  async #send(path: string, body: string): Promise<http.IncomingMessage> {
    const headers: http.OutgoingHttpHeaders = { "Content-Type": "application/x-ndjson" };
    if (this.#url && this.#token) headers.Authorization = `Bearer ${this.#token}`;
    const socketPath = this.#url ? undefined : (this.#socketPath ?? (await findSocket()));
    const target = new URL(path, this.#url ?? "http://localhost/");
    // A connection that is kept open may be one to a daemon that has since restarted.
    const options = { method: "POST", headers, socketPath, timeout: SILENCE_MS, agent: false };
    const request = (target.protocol === "https:" ? https : http).request(target, options);
    return new Promise((resolve, reject) => {
      request.on("response", resolve).on("error", reject);
      request.on("timeout", () => request.destroy(Object.assign(new Error(), { code: "ETIMEDOUT" })));
      request.end(body);
    });
  }
}

/** Only a line feed ends a line. readline would also split at U+2028, which JSON may hold. */
async function* linesOf(reply: http.IncomingMessage): AsyncGenerator<string> {
  let open = "";
  for await (const piece of reply.setEncoding("utf8")) {
    const parts = (piece as string).split("\n");
    const rest = parts.pop() ?? "";
    for (const part of parts) {
      yield open + part;
      open = "";
    }
    open += rest;
  }
  if (open) yield open;
}

async function refusal(reply: http.IncomingMessage): Promise<SessyncError> {
  const status = reply.statusCode;
  let text = "";
  for await (const line of linesOf(reply)) text += line;
  if (status !== 404 && reply.headers["content-type"]?.startsWith("application/json")) {
    const { error, kind } = JSON.parse(text) as { error: string; kind: string };
    return new SessyncError(error, kind, status);
  }
  return new SessyncError(
    `The reply was HTTP ${status}. Check the address, and that the sessync daemon is up to date.`,
    "NoDaemon",
  );
}

async function findSocket(): Promise<string> {
  const named = process.env.XDG_STATE_HOME ?? "";
  const state = join(isAbsolute(named) ? named : join(homedir(), ".local/state"), "sessync");
  const folders = await readdir(state).catch(() => []);
  const found = await Promise.all(folders.map((folder) => liveSocket(join(state, folder))));
  const [only, ...others] = found.filter((path) => path !== undefined);
  if (only !== undefined && others.length === 0) return only;
  throw new SessyncError(
    only === undefined
      ? `No sessync daemon has its state in ${state}. Start one, or give socketPath or url.`
      : `Several sessync daemons run. Give one as socketPath: ${[only, ...others].join(", ")}`,
    "NoDaemon",
  );
}

async function liveSocket(folder: string): Promise<string | undefined> {
  const written = await readFile(join(folder, "daemon.address"), "utf8").catch(() => undefined);
  if (!written) return undefined;
  // Another container may have the state folder at another path.
  const path = written.endsWith("/daemon.sock") ? join(folder, "daemon.sock") : written;
  return new Promise((resolve) => {
    const socket = connect(path, () => {
      socket.destroy();
      resolve(path);
    }).on("error", () => resolve(undefined));
  });
}
