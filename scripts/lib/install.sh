# install.sh PREFIX: builds the programs and the runtime, and installs them stripped, for the wheel.
# shellcheck shell=bash
set -euo pipefail
source "$(dirname "$0")/setup.sh"

if [[ -n ${TPO_WHEEL_FROM:-} ]]; then
  build=$TPO_WHEEL_FROM
  [[ -f $build/CMakeCache.txt ]] ||
    fail "TPO_WHEEL_FROM ($build) is no build folder; give the whole path of one"
else
  build_project tpo-installed
fi
cmake=$(sed -n 's/^CMAKE_COMMAND:INTERNAL=//p' "$build/CMakeCache.txt")
for component in runtime tools; do
  "$cmake" --install "$build" --component "$component" --prefix "$1" --strip >/dev/null
done
