"""perdure.glob, compared with git's own globs."""

import pytest

from perdure.testing import run_script
from support.lab import script

FILES = [
    *("a.js", "ab.js", "a.ts", "A1.js", ".hidden.js", "a+b (1).js", "a,b", "a*b", "a]b", "a-b", "é.js", "new\nline.js"),
    *("src/a.js", "src/.x/b.js", "src/lib/c.ts", "src/lib/deep/a.js", "srcs/a.js", "app/[id]/page.js", "app/i/page.js"),
]
GLOBS = [
    *("*", "**", "*.js", "**/*.js", "**/a.js", "**.js", "src", "src/", "./src", ".", "src/*", "src/**", "src/**/a.js"),
    *("*c**/a.js", "*/lib", "src//lib", "src/./a.js", "**/lib/**", "**/**/c.ts", "***/a.js", "sr"),
    *("a?.js", "src?a.js", "[ab].js", "[!a]*.js", "[^a]*.js", "[a-b]*", "a[]]b", "a[\\]]b", "a[x\\-]b", "a[x-]b"),
    *("src[/]a.js", "[[:upper:]][[:digit:]].js", "a[[:punct:]]b", "a\\*b", "a+b (1).js", "a,b", "é*", "new*"),
    *("app/[id]/page.js", "app/[id]", "app/\\[id\\]/*"),
]
BRACES = {
    "*.{js,ts}": ["*.js", "*.ts"],
    "{src,*.ts}": ["src", "*.ts"],
    "{src/{lib,.x}/**,a{,b}.js}": ["src/lib/**", "src/.x/**", "a.js", "ab.js"],
    "src/{**/a,b}.js": ["src/**/a.js", "src/b.js"],
    "a{[,],\\*}b": ["a,b", "a\\*b"],
}


def matched(globs):
    body = "return args.globs.map(glob => args.files.filter(perdure.glob(glob)).sort())"
    return run_script(script=script(body), args={"globs": globs, "files": FILES})


def test_a_glob_matches_what_git_lists(folder):
    folder.commit(**dict.fromkeys(FILES, ""))
    cases = {glob: [glob] for glob in GLOBS} | BRACES

    def listed(globs):
        return sorted(folder.git("ls-files", "-z", *(f":(glob){glob}" for glob in globs)).split("\0")[:-1])

    found = dict(zip(cases, matched(list(cases)).result, strict=True))
    assert found == {glob: listed(globs) for glob, globs in cases.items()}
    # Unlike git, a glob that ends in a slash matches folders.
    assert matched([[], ["a.ts", "srcs"], "*s/"]).result == [[], ["a.ts", "srcs/a.js"], ["srcs/a.js"]]


@pytest.mark.parametrize("glob", ["", 7, "/a", "{a,/b}", "a[", "{a", "{a,", "a}", "[z-a]", "[[:no:]]", "{a,b}" * 11])
def test_a_bad_glob_is_refused_by_name(glob):
    error = matched([glob]).error
    assert (error.code, str(glob) in error.message) == ("invalid_option", True)
