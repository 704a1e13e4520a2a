"""Search in mail: originals before quotations, selection by sender and period, and threads."""

from localthought.library.search.mail.mail_search import MailSearch
from localthought.library.search.mail.selection import MailIndex

__all__ = ["MailIndex", "MailSearch"]
