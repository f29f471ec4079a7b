// The shapes of the service's answers, as far as the page reads them.

/** @typedef {"good" | "wait" | "bad"} Tone */

/**
 * @typedef {object} Machine
 * @property {string} id
 * @property {string} name
 * @property {"complete" | "pending" | "damaged" | "unsupported"} state
 * @property {string | null} complete_up_to
 * @property {boolean} holds_my_writes
 * @property {boolean} same_host
 * @property {boolean} retired
 * @property {boolean} forgotten
 * @property {boolean} removed
 * @property {string[]} heirs
 * @property {{file: string, reason: string}[]} problems
 * @property {string} [location] Where it is, from the status's holders.
 * @property {boolean} [is_copy] Whether it counts as a copy, from the same.
 */

/**
 * @typedef {object} Status
 * @property {string} folder
 * @property {boolean} folder_present
 * @property {boolean} complete
 * @property {boolean} tree_complete
 * @property {{id: string, name: string}} machine
 * @property {Machine[]} machines
 * @property {{id: string, location: string, is_copy: boolean}[]} holders
 * @property {{live_bytes: number, pack_bytes: number, reclaimable_bytes: number}} space
 * @property {string[]} warnings
 * @property {{content_finished: string | null}} checks
 * @property {{http: string}} service
 * @property {Encryption | null} encryption
 */

/**
 * @typedef {object} Encryption
 * @property {"member" | "awaiting-approval" | "removed"} membership
 * @property {string | null} store_code
 * @property {string | null} machine_code
 * @property {string[]} awaiting_approval
 */

/** @typedef {{json: string, cut: boolean}} Excerpt The start of some JSON, and whether there is more. */

/**
 * @typedef {object} Glimpse What is at one path.
 * @property {string} key
 * @property {string} path
 * @property {"object" | "value" | "text" | "counter" | "link" | "file"} kind
 * @property {string} json
 * @property {boolean} cut
 * @property {string | null} link
 * @property {number | null} size
 * @property {string | null} error
 */

/** @typedef {{children: Glimpse[], has_previous: boolean, has_next: boolean, count: {skipped: number, total: number} | null}} ChildPage */
/** @typedef {Glimpse & {page: ChildPage | null}} TreeNode */
/** @typedef {{matches: (Glimpse & {context: string | null})[], total: number, unreadable: number}} Found */

/**
 * @typedef {object} Revision One side of a conflict.
 * @property {string} path
 * @property {"put" | "rm" | "add" | "push"} op
 * @property {string} machine
 * @property {string} time
 * @property {string} version
 * @property {string} [json] What it wrote, unless it removed or that is no longer kept.
 * @property {string | null} [tag] For an object that shows: the tag of all that it holds, which is then what `json` has.
 */

/** @typedef {{path: string, winner: Revision, loser: Revision, base?: Revision, advice?: string}} Conflict */

export {};
