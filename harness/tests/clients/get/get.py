"""Fetches a URL, with a time-out in seconds."""

import sys
import urllib.request

urllib.request.urlopen(sys.argv[1], timeout=float(sys.argv[2])).read()
