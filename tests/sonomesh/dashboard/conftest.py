from support.browsers import address, browser, errors, page, phone, playwright

__all__ = ["address", "browser", "errors", "page", "phone", "playwright"]
