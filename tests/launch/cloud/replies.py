"""The forms that Google's APIs share: errors, pages and times."""

from datetime import datetime, timedelta, timezone

ZONE = "us-central1-b"
_PAGE_SIZE = 2
_STATUSES = {
    400: "FAILED_PRECONDITION",
    403: "PERMISSION_DENIED",
    404: "NOT_FOUND",
    409: "ALREADY_EXISTS",
    429: "RESOURCE_EXHAUSTED",
    503: "UNAVAILABLE",
}


class Refusal(Exception):
    """An HTTP error. Compute Engine's have a `reason` in place of a status."""

    def __init__(self, code, message, reason=None):
        error = {"code": code, "message": message}
        if reason:
            error["errors"] = [{"message": message, "domain": "global", "reason": reason}]
        else:
            error["status"] = _STATUSES[code]
        super().__init__(message if reason else f"{_STATUSES[code]}: {message}")
        self.code, self.body = code, {"error": error}


def api_off(title):
    return Refusal(403, f"{title} API has not been used in project lab before or it is disabled.")


def page(items, query):
    """The items of the page that a request asks for, and the token of the next if there is one."""
    start = int(query.get("pageToken", 0))
    end = start + _PAGE_SIZE
    return items[start:end], {"nextPageToken": str(end)} if end < len(items) else {}


def hours_ago(hours, offset=0):
    return datetime.now(timezone(timedelta(hours=offset))) - timedelta(hours=hours)
