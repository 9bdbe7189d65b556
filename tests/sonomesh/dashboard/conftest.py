from support.browsers import (
    address,
    browser,
    errors,
    firefox,
    firefox_driver,
    page,
    phone,
    playwright,
)

__all__ = [
    "address",
    "browser",
    "errors",
    "firefox",
    "firefox_driver",
    "page",
    "phone",
    "playwright",
]
