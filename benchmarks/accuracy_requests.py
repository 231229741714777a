"""The requests for benchmarks/accuracy.py, over pure callables from real libraries.

They are model-labelled, and were fixed before any model saw them. Each group is one list of tools. A request
comes with the arguments of a right call; any call of that tool that gives the same value counts as right.
"""

import calendar
import colorsys
import difflib
import fnmatch
import heapq
import html
import json
import math
import posixpath
import shlex
import statistics
import string
import textwrap
import tomllib
import unicodedata
import urllib.parse

import humanize
import packaging.specifiers
import packaging.utils
import rich.cells
import rich.filesize
import rich.markup


def ask(request, *args, **kwargs):
    return request, args, kwargs


SUPPORTED = packaging.specifiers.SpecifierSet(">=1.4,<3")

GROUPS = [
    {
        math.comb: [
            ask("In how many ways can I choose 3 people out of 10?", 10, 3),
            ask("How many 5-card hands does a deck of 52 have?", 52, 5),
            ask("Count the combinations of 2 items from 7.", 7, 2),
        ],
        math.factorial: [
            ask("What is 6 factorial?", 6),
            ask("Compute 11!", 11),
            ask("Give me the factorial of nine.", 9),
        ],
        math.gcd: [
            ask("Find the greatest common divisor of 84 and 36.", 84, 36),
            ask("What is the GCD of 45, 75 and 120?", 45, 75, 120),
            ask("What is the largest number that divides both 91 and 65?", 91, 65),
        ],
        math.isqrt: [
            ask("What is the integer square root of 200?", 200),
            ask("Take the square root of 1000, rounded down.", 1000),
            ask("Integer square root of 99, please.", 99),
        ],
    },
    {
        statistics.mean: [
            ask("What is the average of 4, 8 and 15?", [4, 8, 15]),
            ask("Find the mean of 2.5, 3.5, 10 and 12.", [2.5, 3.5, 10, 12]),
            ask("My scores were 70, 85 and 91. What is my mean score?", [70, 85, 91]),
        ],
        statistics.median: [
            ask("What is the median of 9, 1, 4, 7 and 30?", [9, 1, 4, 7, 30]),
            ask("Find the middle value of 12, 3, 8 and 50.", [12, 3, 8, 50]),
            ask("Give the median of these prices: 1.5, 9.0, 2.25.", [1.5, 9.0, 2.25]),
        ],
        statistics.stdev: [
            ask("What is the sample standard deviation of 2, 4, 4 and 10?", [2, 4, 4, 10]),
            ask("Compute the standard deviation of 1.5, 2.5 and 6.", [1.5, 2.5, 6]),
            ask("Standard deviation of the sample 10, 20, 60, please.", [10, 20, 60]),
        ],
        statistics.mode: [
            ask("Which value is most common in 3, 5, 5, 7, 9?", [3, 5, 5, 7, 9]),
            ask("What is the mode of red, blue, blue, green?", ["red", "blue", "blue", "green"]),
            ask("Find the mode of 1, 2, 8, 8, 8, 2.", [1, 2, 8, 8, 8, 2]),
        ],
    },
    {
        calendar.isleap: [
            ask("Is 2100 a leap year?", 2100),
            ask("Was 1996 a leap year?", 1996),
            ask("Tell me whether the year 2023 was a leap year.", 2023),
        ],
        calendar.leapdays: [
            ask("How many leap years are there from 1990 up to 2030?", 1990, 2030),
            ask("Count the leap years between 1801 and 1899.", 1801, 1899),
            ask("Number of leap years in the range 2001 to 2051?", 2001, 2051),
        ],
        calendar.weekday: [
            ask("Which day of the week was 14 July 1989?", 1989, 7, 14),
            ask("What weekday is 2031-03-09?", 2031, 3, 9),
            ask("On what weekday does December 25, 2026 fall?", 2026, 12, 25),
        ],
        calendar.monthrange: [
            ask("How many days does February 2024 have?", 2024, 2),
            ask("Give the first weekday and the number of days of month 9 of 2025.", 2025, 9),
            ask("How many days are in April 2030?", 2030, 4),
        ],
    },
    {
        textwrap.wrap: [
            ask("Wrap 'one two three four five' into lines of 9 characters.", "one two three four five", 9),
            ask("Break 'the cat sat on the mat' into lines of width 7.", "the cat sat on the mat", 7),
            ask("Wrap this at 12 columns: 'pack my box with jugs'", "pack my box with jugs", 12),
        ],
        textwrap.shorten: [
            ask(
                "Shorten 'a long road through the hills' to 18 characters.",
                "a long road through the hills",
                18,
            ),
            ask("Truncate 'alpha beta gamma delta' to a width of 16.", "alpha beta gamma delta", 16),
            ask(
                "Shorten 'red green blue black' to 12 characters, with '...' as the placeholder.",
                "red green blue black",
                12,
                placeholder="...",
            ),
        ],
        textwrap.indent: [
            ask("Put the prefix '> ' before the line 'see you soon'.", "see you soon", "> "),
            ask("Indent the text 'x = 1' with the prefix '#'.", "x = 1", "#"),
            ask("Add the prefix '-' to each line of 'milk'.", "milk", "-"),
        ],
        string.capwords: [
            ask("Capitalize each word of 'the old man and the sea'.", "the old man and the sea"),
            ask("Give every word in 'new york city' a capital letter.", "new york city"),
            ask("Capitalize the words of 'jean-luc', which are separated by '-'.", "jean-luc", "-"),
        ],
    },
    {
        urllib.parse.quote: [
            ask("Percent-encode 'annual report.pdf' for a URL.", "annual report.pdf"),
            ask("URL-quote the text 'a&b=c'.", "a&b=c"),
            ask("Quote 'x/y z' for a URL, with no safe characters.", "x/y z", safe=""),
        ],
        urllib.parse.unquote: [
            ask("Decode the percent escapes in 'hello%20world'.", "hello%20world"),
            ask("Unquote 'a%2Fb%3Fc'.", "a%2Fb%3Fc"),
            ask("What does the URL-encoded text '50%25%20off' say?", "50%25%20off"),
        ],
        urllib.parse.urljoin: [
            ask("Join the base 'https://example.com/a/b' with 'c'.", "https://example.com/a/b", "c"),
            ask("Resolve '../x' against 'https://example.org/p/q/'.", "https://example.org/p/q/", "../x"),
            ask(
                "Make '/help' absolute, on the page 'https://example.net/s'.",
                "https://example.net/s",
                "/help",
            ),
        ],
        urllib.parse.urlencode: [
            ask("Build a query string in which q is 'blue sky' and page is 2.", {"q": "blue sky", "page": 2}),
            ask('Encode {"lang": "en"} as a URL query string.', {"lang": "en"}),
            ask("Make a query string from the parameters a=1 and b=2.", {"a": 1, "b": 2}),
        ],
    },
    {
        html.escape: [
            ask("Escape '<b>hi</b>' for HTML.", "<b>hi</b>"),
            ask("Make 'fish & chips' safe to put in an HTML page.", "fish & chips"),
            ask("HTML-escape the text '1 < 2'.", "1 < 2"),
        ],
        html.unescape: [
            ask("Unescape the HTML '&lt;p&gt;'.", "&lt;p&gt;"),
            ask("Turn the entities in 'salt &amp; pepper' back into characters.", "salt &amp; pepper"),
            ask("Decode the HTML character references in 'caf&eacute;'.", "caf&eacute;"),
        ],
        shlex.split: [
            ask("Split the command line 'ls -l /var' into its arguments.", "ls -l /var"),
            ask("Split this as a shell would: git commit -m done", "git commit -m done"),
            ask("Tokenize the shell command 'tar xf a.tar'.", "tar xf a.tar"),
        ],
        shlex.join: [
            ask("Join the arguments 'echo' and 'a b' into one shell command.", ["echo", "a b"]),
            ask('Make a shell command line from ["cp", "x", "y"].', ["cp", "x", "y"]),
            ask("Join 'cat' and 'my file' into a shell-escaped string.", ["cat", "my file"]),
        ],
    },
    {
        posixpath.basename: [
            ask("What is the file name in '/srv/data/report.csv'?", "/srv/data/report.csv"),
            ask("Give the last component of the path 'a/b/c'.", "a/b/c"),
            ask("Basename of '/opt/app/run.sh', please.", "/opt/app/run.sh"),
        ],
        posixpath.splitext: [
            ask("Split the extension from 'photo.jpeg'.", "photo.jpeg"),
            ask("What is the extension of 'docs/guide.md'?", "docs/guide.md"),
            ask("Separate 'backup.tar.gz' into its root and its extension.", "backup.tar.gz"),
        ],
        posixpath.normpath: [
            ask("Normalize the path 'a//b/../c'.", "a//b/../c"),
            ask("Clean the dots and double slashes out of '/x/./y//z'.", "/x/./y//z"),
            ask("What is the normal form of the path 'src/../lib/'?", "src/../lib/"),
        ],
        posixpath.commonpath: [
            ask("What path do '/a/b/c' and '/a/b/d' have in common?", ["/a/b/c", "/a/b/d"]),
            ask("Find the longest common sub-path of 'x/y/1', 'x/y/2' and 'x/z'.", ["x/y/1", "x/y/2", "x/z"]),
            ask("Common parent folder of '/usr/lib' and '/usr/bin'?", ["/usr/lib", "/usr/bin"]),
        ],
    },
    {
        fnmatch.filter: [
            ask("Which of a.py, b.txt and c.py match '*.py'?", ["a.py", "b.txt", "c.py"], "*.py"),
            ask(
                "Filter the names log1, log2 and data by the pattern 'log*'.",
                ["log1", "log2", "data"],
                "log*",
            ),
            ask("From x.csv and y.json, keep those that match '*.json'.", ["x.csv", "y.json"], "*.json"),
        ],
        difflib.get_close_matches: [
            ask("Which of apple, pear and plum are close to 'aple'?", "aple", ["apple", "pear", "plum"]),
            ask(
                "Find close matches for 'stauts' among status, log, push.",
                "stauts",
                ["status", "log", "push"],
            ),
            ask(
                "Give only the one best match for 'cart' in card, carts, dog.",
                "cart",
                ["card", "carts", "dog"],
                1,
            ),
        ],
        heapq.nlargest: [
            ask("What are the 2 largest of 5, 19, 3 and 11?", 2, [5, 19, 3, 11]),
            ask("Give the top three of 40, 7, 100, 62 and 9.", 3, [40, 7, 100, 62, 9]),
            ask("Find the 2 biggest values in 0.5, 2.5 and 1.5.", 2, [0.5, 2.5, 1.5]),
        ],
        colorsys.rgb_to_hsv: [
            ask("Convert the RGB colour 0.2, 0.4, 0.4 to HSV.", 0.2, 0.4, 0.4),
            ask("What is the HSV of red 1, green 0.5 and blue 0?", 1, 0.5, 0),
            ask("Turn r=0.1, g=0.9, b=0.3 into hue, saturation and value.", 0.1, 0.9, 0.3),
        ],
    },
    {
        humanize.naturalsize: [
            ask("Show 3500000 bytes as a readable file size.", 3500000),
            ask("Format a size of 2048 bytes with binary units.", 2048, binary=True),
            ask("How big is a file of 72000000000 bytes, in human terms?", 72000000000),
        ],
        humanize.intcomma: [
            ask("Write 1234567 with thousands separators.", 1234567),
            ask("Put commas in the number 98000.", 98000),
            ask("Format 4500.25 with a comma every three digits.", 4500.25),
        ],
        humanize.ordinal: [
            ask("What is the ordinal of 22?", 22),
            ask("Write 103 as an ordinal number.", 103),
            ask("She finished in place 11. Give that as an ordinal.", 11),
        ],
    },
    {
        humanize.naturaldelta: [
            ask("Describe a duration of 7200 seconds in words.", 7200),
            ask("Say 259200 seconds as a natural length of time.", 259200),
            ask("How long is 1800 seconds, in natural language?", 1800),
        ],
        humanize.fractional: [
            ask("Write 0.75 as a fraction.", 0.75),
            ask("Show 2.5 as a mixed fraction.", 2.5),
            ask("What fraction is 0.125?", 0.125),
        ],
        humanize.natural_list: [
            ask("Write tea, milk and sugar as a natural list.", ["tea", "milk", "sugar"]),
            ask('Turn ["Ann", "Bo"] into a readable list.', ["Ann", "Bo"]),
            ask("List these in a sentence: north; south; east.", ["north", "south", "east"]),
        ],
    },
    {
        packaging.utils.canonicalize_name: [
            ask("Normalize the package name 'Foo_Bar'.", "Foo_Bar"),
            ask("What is the canonical name of the distribution 'My.Cool_Lib'?", "My.Cool_Lib"),
            ask("Canonicalize the project name 'ZOPE.Interface'.", "ZOPE.Interface"),
        ],
        packaging.utils.canonicalize_version: [
            ask("What is the canonical form of the version '1.4.0'?", "1.4.0"),
            ask("Canonicalize the version 'v2.01'.", "v2.01"),
            ask(
                "Normalize the version '3.0.0', but keep trailing zeros.", "3.0.0", strip_trailing_zero=False
            ),
        ],
        SUPPORTED.contains: [
            ask("Is version '2.1' contained in the supported set?", "2.1"),
            ask("Does the specifier set contain version '3.5'?", "3.5"),
            ask("Check whether '1.4.2' is in the set of allowed versions.", "1.4.2"),
        ],
    },
    {
        rich.filesize.decimal: [
            ask("Show a file size of 30000 bytes in SI units.", 30000),
            ask("Format 1234567 bytes as a size with a precision of 3.", 1234567, precision=3),
            ask("How large is a file of 999 bytes, as a string?", 999),
        ],
        rich.cells.cell_len: [
            ask("How many terminal cells does 'hello' take?", "hello"),
            ask("What is the cell length of the text 'wide load'?", "wide load"),
            ask("Count the cells needed to display 'ok!'.", "ok!"),
        ],
        rich.cells.set_cell_size: [
            ask("Cut 'abcdefgh' to fit 3 cells.", "abcdefgh", 3),
            ask("Set the size of the text 'keyboard' to 5 cells.", "keyboard", 5),
            ask("Make 'terminal' exactly 4 cells wide.", "terminal", 4),
        ],
        rich.markup.escape: [
            ask("Escape '[bold]hi' so that it is not read as markup.", "[bold]hi"),
            ask("Escape the markup in '[red]stop'.", "[red]stop"),
            ask("Keep '[link]' from being interpreted as markup.", "[link]"),
        ],
    },
    {
        json.dumps: [
            ask("Serialize the list of the numbers 1, 2 and 3 to JSON.", [1, 2, 3]),
            ask("Make a JSON string of an object whose name is Ada.", {"name": "Ada"}),
            ask('Dump {"b": 1, "a": 2} as JSON with sorted keys.', {"b": 1, "a": 2}, sort_keys=True),
        ],
        tomllib.loads: [
            ask("Parse the TOML text 'port = 8080'.", "port = 8080"),
            ask("Read this TOML: debug = true", "debug = true"),
            ask("What does the TOML string 'sizes = [1, 2]' hold?", "sizes = [1, 2]"),
        ],
        unicodedata.lookup: [
            ask("Look up the character named 'GREEK SMALL LETTER PI'.", "GREEK SMALL LETTER PI"),
            ask("Which Unicode character is called 'EURO SIGN'?", "EURO SIGN"),
            ask("Find the character with the name 'SNOWMAN'.", "SNOWMAN"),
        ],
        math.dist: [
            ask("What is the distance between the points (0, 0) and (3, 4)?", [0, 0], [3, 4]),
            ask("How far is (1, 2, 3) from (4, 6, 15)?", [1, 2, 3], [4, 6, 15]),
            ask("Euclidean distance from (2, 2) to (10, 17), please.", [2, 2], [10, 17]),
        ],
    },
    {
        statistics.correlation: [
            ask("What is the correlation of 1, 2, 3 with 2, 4, 7?", [1, 2, 3], [2, 4, 7]),
            ask("Correlate x = [5, 6, 9] and y = [9, 4, 1].", [5, 6, 9], [9, 4, 1]),
            ask("Pearson's r for [1, 3, 4, 8] and [2, 2, 5, 9]?", [1, 3, 4, 8], [2, 2, 5, 9]),
        ],
        statistics.geometric_mean: [
            ask("What is the geometric mean of 2 and 18?", [2, 18]),
            ask("Find the geometric mean of 1.1, 1.3 and 0.9.", [1.1, 1.3, 0.9]),
            ask("Geometric mean of 3, 9 and 27, please.", [3, 9, 27]),
        ],
        statistics.NormalDist(100, 15).cdf: [
            ask("What is the probability that X is at most 130?", 130),
            ask("Evaluate the cumulative distribution at 85.", 85),
            ask("Compute P(X <= 107.5).", 107.5),
        ],
    },
]
