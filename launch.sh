#!/bin/sh
# Run swarmd from this checkout, first installing into .venv whatever the command needs.
#
#   ./launch.sh start                 the daemon and its dashboard, on a new hub if there is none
#   ./launch.sh demo [--no-models]    the demo
#   ./launch.sh install [--dev]       add the model libraries, and with --dev Ray and the test tools
#   ./launch.sh test [ARGS...]        the tests; ARGS go to pytest
#   ./launch.sh ARGS...               swarmd ARGS...
#
# PYTHON chooses the interpreter that a new .venv is made from.
set -eu

root=$(CDPATH='' cd -- "$(dirname -- "$(readlink -f -- "$0")")" && pwd)
venv=$root/.venv
lock=$root/requirements/lock.txt
stamp=$venv/installed

# Each level includes those before it.
BASE=1 SERVING=2 MODELS=3 DEV=4

fail() {
    echo "launch.sh: $*" >&2
    exit 1
}

find_python() {
    for python in ${PYTHON:-python3 python3.13 python3.12 python3.11}; do
        if "$python" -c 'import sys; sys.exit(sys.version_info < (3, 11))' 2>/dev/null; then
            return
        fi
    done
    fail "found no Python 3.11 or newer${PYTHON:+ at $PYTHON}; install one" \
        "(Debian: apt install python3 python3-venv) or name it in PYTHON"
}

make_venv() {
    find_python
    "$python" -c 'import ensurepip, venv' 2>/dev/null ||
        fail "$python cannot make virtual environments; on Debian, apt install python3-venv"
    # One whose interpreter is gone cannot be mended in place.
    [ -x "$venv/bin/python" ] || set -- --clear
    "$python" -m venv "$@" "$venv" || fail "cannot create $venv; see the error above"
}

announce_model_libraries() {
    if ! "$venv/bin/python" -c 'import llama_cpp' 2>/dev/null; then
        command -v "${CXX:-c++}" >/dev/null ||
            fail "llama.cpp is built from source and there is no C++ compiler; on Debian," \
                "apt install build-essential cmake (or try: $0 demo --no-models)"
        echo "Installing the model libraries. Building llama.cpp takes minutes the first time."
    fi
}

# Sets `level` to what is installed, and succeeds if that is current and at least level $1.
is_installed() {
    level=0 installed=
    [ -x "$venv/bin/python" ] && [ -f "$stamp" ] && read -r level installed <"$stamp"
    [ "$level" -ge "$1" ] && [ "$installed" = "$wanted" ]
}

install() {
    # Two commands started together must not run pip together.
    if command -v flock >/dev/null; then flock 9; fi
    if is_installed "$1"; then return; fi
    if [ "$level" -lt "$1" ]; then level=$1; fi

    "$venv/bin/python" -m pip --version >/dev/null 2>&1 || make_venv
    case $level in
    "$BASE") extras= && echo "Installing swarmd into $venv" ;;
    "$SERVING") extras='[prediction]' && echo "Installing swarmd and scikit-learn into $venv" ;;
    "$MODELS") extras='[prediction,training]' && announce_model_libraries ;;
    *) extras='[prediction,training,cluster,dev]' && announce_model_libraries ;;
    esac
    # The lock is a constraint, so torch's CUDA libraries come only with a build that needs them.
    (cd "$root" && "$venv/bin/python" -m pip install -qq --disable-pip-version-check \
        --constraint "$lock" --editable ".$extras") ||
        fail "the installation failed; mend the error above and run this again"
    "$venv/bin/python" -m compileall -q "$root/swarmd" || true
    echo "$level $wanted" >"$stamp"
}

need() {
    # The path counts because a virtual environment's scripts break when it moves.
    wanted=$({ echo "$root" && cat "$lock" "$root/pyproject.toml"; } | cksum)
    is_installed "$1" || install "$1" 9<"$lock" </dev/null >&2
}

case ${1-} in
test)
    shift
    need $DEV
    cd "$root"
    PATH=$venv/bin:$PATH exec "$venv/bin/python" -m pytest -n auto --maxprocesses 4 --dist worksteal "$@"
    ;;
install)
    case $* in
    install) need $MODELS ;;
    "install --dev") need $DEV ;;
    *) echo "usage: $0 install [--dev]" >&2 && exit 2 ;;
    esac
    echo "swarmd and its model libraries are installed in $venv" >&2
    exit
    ;;
demo)
    case " $* " in
    *" --no-models "* | *" --help "* | *" -h "*) need $BASE ;;
    *) need $MODELS ;;
    esac
    ;;
start | run | restart) need $SERVING ;;
*) need $BASE ;;
esac
exec "$venv/bin/swarmd" "$@"
