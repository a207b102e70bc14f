"""Writes the C source of rmcast._native, with cffi, from the public headers.

usage: make_native.py OUTPUT
"""

import re
import subprocess
import sys
from pathlib import Path

import cffi

HERE = Path(__file__).resolve().parent
HEADERS = HERE.parent / "include"

OWN_DECLARATIONS = """
struct iovec { void *iov_base; size_t iov_len; };
void free(void *);

extern "Python" {
    void on_done(int, void *);
    void on_log(rmc_log_level_t, const char *, void *);
    void on_event(const rmc_event_t *, void *);
    void on_message(const rmc_message_t *, void *);
    void on_completion(const rmc_completion_t *, void *);
    void on_result(const rmc_result_t *, void *);
    void on_request(const rmc_request_t *, void *);
    void on_transfer(const rmc_file_transfer_t *, void *);
    int on_save(rmc_channel_t *, rmc_buffer_t *, void *);
    int on_load(rmc_channel_t *, rmc_buffer_t *, void *);
}
"""


def declarations() -> str:
    """The headers as cffi reads them: preprocessed, without system headers or function bodies."""
    text = subprocess.check_output(
        ["cc", "-E", "-dD", "-DRMC_INLINE=", f"-I{HEADERS}", str(HEADERS / "rmcast/rmcast.h")],
        text=True,
    )
    parts = re.split(r'^# \d+ "(.*)".*\n', text, flags=re.M)
    text = "".join(
        body
        for name, body in zip(parts[1::2], parts[2::2])
        if Path(name).parent == HEADERS / "rmcast" and not name.endswith("_inline.h")
    )
    constants = re.findall(r"^#define (RMC_\w+) \(?(?:-?\d|UINT).*", text, flags=re.M)
    lengths = dict(re.findall(r"^#define (RMC_\w+) (\d+)$", text, flags=re.M))
    text = re.sub(r"^#.*|__extension__|__attribute__\(\(visibility.*?\)\)\)", "", text, flags=re.M)
    text = re.sub(r"^static inline .*?^}", "", text, flags=re.M | re.S)
    return "".join(f"#define {name} {lengths.get(name, '...')}\n" for name in constants) + text


def write_source(output: Path) -> None:
    ffi = cffi.FFI()
    ffi.cdef(declarations() + OWN_DECLARATIONS)
    ffi.set_source("rmcast._native", "#include <rmcast/rmcast.h>\n#include <stdlib.h>")
    ffi.emit_c_code(str(output))


if __name__ == "__main__":
    write_source(Path(sys.argv[1]))
