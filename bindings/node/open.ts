// Opening a store, and the two functions that need none.

import { withoutRepeats } from "../common/answers.js";
import { InvalidError } from "../common/errors.js";
import { stringify } from "../common/json.js";
import { only } from "../common/options.js";
import { Database } from "./database.js";
import { Requests, seconds } from "./requests.js";

export interface OpenOptions {
  /** This machine's private directory, outside the folder. The default is the one that commands use. */
  home?: string;
  /** What other machines call this one, if it joins now. */
  name?: string;
  /** Refuses to create a store. */
  joinOnly?: boolean;
  /** Creates an encrypted store with this key from `generateRecoveryKey`. Later starts need no key. */
  encrypt?: string;
  /** Joins the encrypted store that has this key. */
  recoveryKey?: string;
  /** Asks to join the encrypted store that has this code. */
  storeCode?: string;
  /** Makes a read fail with `PendingError` while files are on their way, and not merely warn. */
  requireComplete?: boolean;
  /** How many milliseconds a call waits for a store that is busy. The default is 30,000. */
  timeout?: number;
  /** Is told if a read may be out of date, or a write is queued. The default emits each warning of the process once. */
  onWarning?: (message: string) => void;
}

const OPTIONS =
  ["home", "name", "joinOnly", "encrypt", "recoveryKey", "storeCode", "requireComplete", "timeout", "onWarning"] as const;

const emitWarning = withoutRepeats((message) => process.emitWarning(message, "LeaflogWarning"));

/** Opens the store in `folder`, and creates or joins it if need be. */
export async function open(folder: string, options: OpenOptions = {}): Promise<Database> {
  const { home, name, encrypt, timeout = 30_000, onWarning = emitWarning } = only(options, OPTIONS);
  if (encrypt !== undefined && typeof encrypt !== "string") {
    throw new InvalidError("`encrypt` is the new store's recovery key; get one from generateRecoveryKey(), and keep it safe");
  }
  const requests = new Requests(onWarning);
  try {
    await requests.run("open", {
      folder,
      home,
      name,
      encrypt,
      join_only: options.joinOnly,
      recovery_key: options.recoveryKey,
      store_code: options.storeCode,
      require_complete: options.requireComplete,
      timeout: seconds(Math.min(timeout, Number.MAX_SAFE_INTEGER)),
    });
  } catch (error) {
    await requests.handle.close();
    throw error;
  }
  return new Database(requests);
}

function runWithoutStore(name: string, fields: object): string {
  const requests = new Requests(emitWarning);
  return requests.valueIn(requests.handle.runNow(stringify({ [name]: fields })));
}

/** A new key for an encrypted store. Without it, a store whose machines are all lost cannot be read. */
export function generateRecoveryKey(): string {
  return runWithoutStore("new_recovery_key", {});
}

/** A new key that sorts between two others, for an ordered list. */
export function sortKey(between: { after?: string; before?: string } = {}): string {
  return runWithoutStore("sort_key", only(between, ["after", "before"]));
}
