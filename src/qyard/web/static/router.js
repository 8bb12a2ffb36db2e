// Addresses such as `#/jobs/12` and `#/jobs?state=pending`.

import { queryString } from "./api.js";

export function currentRoute() {
  const [, path, search] = location.hash.match(/^#?\/?([^?]*)\??(.*)$/s);
  const [section, id] = path.split("/").map(decoded);
  return { section, id, query: Object.fromEntries(new URLSearchParams(search)) };
}

function decoded(text) {
  try {
    return decodeURIComponent(text);
  } catch {
    return text;
  }
}

export function href(section, id, query = {}) {
  return `#/${section}${id ? `/${encodeURIComponent(id)}` : ""}${queryString(query)}`;
}

/** This page with other values in its query. Unless it is given, the page number starts over. */
export function hrefWith(changes) {
  const { section, id, query } = currentRoute();
  return href(section, id, { ...query, page: null, ...changes });
}

export const setQuery = (changes) => location.replace(hrefWith(changes));

export const pageNumber = (query) => Math.min(Math.max(parseInt(query.page) || 1, 1), 1e6);
