// Keeps what a view shows current.
//
// An answer belongs to the address that it was asked of. When a view asks for another, the old answer is gone at once, so
// one place's data never shows under another's name.

import { Failure, NO_ANSWER, ownWrites, report } from "./api.js";
import { changed, connection, isLost } from "./connection.js";
import { useLayoutEffect, useState } from "./libraries.js";

/** Between two readings a view rests this many times as long as the first took, so that it costs only a part of one core. */
const REST_FACTOR = 3;
const MAX_REST_MS = 10_000;
/** A view that has waited longer than this for news is called out of date. */
const LAG_MS = 2500;

/**
 * @template T
 * @typedef {{data?: T, error?: Failure, readAt?: number, stamp?: string}} Resource It has neither data nor an error at first.
 */

/** The readers of the views that show. @type {Set<Reader<any>>} */
const readers = new Set();

/** Whether some view has been waiting for news for a while. */
export const isLagging = () => [...readers].some((reader) => Date.now() - reader.behindSince() > LAG_MS);

/**
 * Reads one address again and again. Its readings never overlap, and no wish for one is lost.
 * @template T
 */
class Reader {
  /** Since when a reading has been wanted that has not begun, and since when the one under way has been. */
  #wantedSince = Infinity;
  #readingSince = Infinity;
  #isRunning = false;
  #abort = new AbortController();
  #endRest = () => {};

  /**
   * @param {(signal: AbortSignal) => Promise<T>} read
   * @param {(resource: Resource<T>) => void} show
   * @param {boolean} whenHidden
   */
  constructor(read, show, whenHidden) {
    this.read = read;
    this.show = show;
    this.whenHidden = whenHidden;
  }

  behindSince = () => Math.min(this.#wantedSince, this.#readingSince);

  want = () => {
    this.#wantedSince = Math.min(this.#wantedSince, Date.now());
    void this.resume();
  };

  wantNow = () => {
    this.want();
    this.#endRest();
  };

  /** Gives up the request under way, so that a service which hangs does not keep the browser's connections. */
  pause() {
    this.#abort.abort();
  }

  #mayRead = () => readers.has(this) && this.#wantedSince < Infinity && !isLost() && (this.whenHidden || !document.hidden);

  resume = async () => {
    if (this.#isRunning) return;
    this.#isRunning = true;
    while (this.#mayRead()) {
      const started = Date.now();
      const hasAnswer = await this.#readOnce();
      await new Promise((resume) => {
        this.#endRest = () => resume(undefined);
        setTimeout(resume, hasAnswer ? Math.min(MAX_REST_MS, REST_FACTOR * (Date.now() - started)) : 1000);
      });
    }
    this.#isRunning = false;
  };

  async #readOnce() {
    [this.#readingSince, this.#wantedSince] = [this.#wantedSince, Infinity];
    this.#abort = new AbortController();
    const { stamp } = connection.value;
    try {
      this.show({ data: await this.read(this.#abort.signal), readAt: Date.now(), stamp });
      return true;
    } catch (error) {
      if (error instanceof Failure && error.status && error.status !== 401) {
        this.show({ error });
        return true;
      }
      // The old answer stays while the whole page says that it is old. Otherwise this view has to say so itself.
      this.#wantedSince = Math.min(this.#wantedSince, this.#readingSince);
      if (!(error instanceof Failure) && !this.#abort.signal.aborted) this.show({ error: new Failure(0, `${NO_ANSWER} in full`) });
      return false;
    } finally {
      this.#readingSince = Infinity;
    }
  }
}

/**
 * What the service answers at `address`, kept current.
 * @template T
 * @param {string} address With `read`, it only has to differ for each question.
 * @param {object} [options]
 * @param {(signal: AbortSignal) => Promise<T>} [options.read] Asks the service in some other way than for a plain report.
 * @param {boolean} [options.once] It is too costly to keep current, so the view has to say how old it is.
 * @param {boolean} [options.whenHidden] It is kept current even in a tab that nobody looks at.
 * @returns {Resource<T>}
 */
export function useResource(address, { read = (signal) => report(address, signal), once = false, whenHidden = false } = {}) {
  const [answer, setAnswer] = useState({ address, resource: /** @type {Resource<T>} */ ({}) });
  useLayoutEffect(() => {
    const reader = new Reader(read, (resource) => readers.has(reader) && setAnswer({ address, resource }), whenHidden);
    readers.add(reader);
    reader.want();
    document.addEventListener("visibilitychange", reader.resume);
    const followings = [connection.follow(() => (isLost() ? reader.pause() : reader.resume())), ownWrites.follow(reader.wantNow)];
    if (!once) followings.push(changed.follow(reader.want));
    return () => {
      readers.delete(reader);
      reader.pause();
      document.removeEventListener("visibilitychange", reader.resume);
      followings.forEach((end) => end());
      setAnswer({ address, resource: {} });
    };
  }, [address]);
  return answer.address === address ? answer.resource : {};
}
