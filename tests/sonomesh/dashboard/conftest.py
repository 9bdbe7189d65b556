from support.browsers import address, browser, errors, firefox, page, phone, playwright

__all__ = ["address", "browser", "errors", "firefox", "page", "phone", "playwright"]
