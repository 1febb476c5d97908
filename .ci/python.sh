#!/usr/bin/env bash
# Installs the Python package outside the checkout, as a wheel and from a git URL, and runs its tests,
# the tutorial, and CPython's, joblib's and Dask's tests on it. The package's local tests also run on the
# newest Python. It needs what ssh.sh does, micromamba, and Debian's python3-venv and libpython3.11-testsuite.
# Usage: python.sh [dev|python]. The first shares the tests' build, and saves minutes.
set -euo pipefail
cd "$(dirname "$0")/.."
profile=${1:-python} checkout=$PWD
CARGO_TARGET_DIR=$(cargo metadata --format-version 1 --no-deps | jq -r .target_directory)
export CARGO_TARGET_DIR MATURIN_PEP517_ARGS="--profile $profile --strip"
export PIP_DISABLE_PIP_VERSION_CHECK=1 PYTHONDONTWRITEBYTECODE=1
scratch=$(mktemp -d)
trap 'rm -rf "$scratch"' EXIT
cd "$scratch"

/usr/bin/python3 -m venv wheel
wheel/bin/pip wheel --quiet --no-deps --wheel-dir . "$checkout/python"
packages=(spadger-*-cp311-abi3-*.whl dask==2026.11.0 joblib==1.6.0 pandas pyarrow pydantic pytest pytest-timeout scikit-learn uv)
wheel/bin/pip install --quiet "${packages[@]}" mypy
(cd "$checkout/python" && "$scratch/wheel/bin/mypy" --cache-dir "$scratch/mypy" spadger)
pytest=(-m pytest --color no --quiet -p no:cacheprovider --timeout 120)
wheel/bin/python "${pytest[@]}" "$checkout/python/tests"
wheel/bin/spadger bench --processes --workers 2 --rate 1k --warmup 0 --duration 1s >/dev/null
echo 'ok: the wheel'
bash "$checkout/.ci/tutorial.sh" wheel/bin
bash "$checkout/.ci/ssh.sh" wheel/bin/spadger

micromamba create --quiet --yes --prefix "$scratch/newest" --channel conda-forge python=3.14 python-gil pip
newest/bin/python -m pip install --quiet --root-user-action ignore "${packages[@]}"
newest/bin/python "${pytest[@]}" -k 'not fleet' "$checkout/python/tests"
echo 'ok: Python 3.14'

wheel/bin/python "$checkout/.ci/cpython_executor.py"
echo "ok: CPython's tests of executors"

left_out=(
    # These run joblib's own backends.
    loky multiprocessing threading sequential
    # It expects `prefer="processes"` to choose loky.
    test_backend_hinting_and_constraints
    # It names this backend in a process of joblib's own, which has not imported it.
    back_compat_backend-spadger
)
wheel/bin/pip download --quiet --no-deps --no-binary joblib joblib==1.6.0
tar --extract --file joblib-*.tar.gz
chosen=$(printf 'not %s and ' "${left_out[@]}")
(cd joblib-*/ && JOBLIB_TESTS_DEFAULT_PARALLEL_BACKEND=spadger ../wheel/bin/python "${pytest[@]}" -p spadger.joblib \
    -k "${chosen% and }" joblib/test/test_parallel.py 2>"$scratch/joblib.log")
echo "ok: joblib's tests"

wheel/bin/python "$checkout/.ci/dask_suite.py"
echo "ok: Dask's tests"

/usr/bin/python3 -m venv git
bash "$checkout/.ci/unoptimised.sh" >unoptimised.toml
MATURIN_PEP517_ARGS+=" --config $scratch/unoptimised.toml"
git/bin/pip install --quiet "git+file://$checkout#subdirectory=python"
[[ $(git/bin/python -c 'import spadger; print(spadger.Executor().submit(lambda x: x + 1, 1).result())') == 2 ]]
git/bin/spadger --version
echo 'ok: pip install from a git URL'
