#!/bin/sh
# Puts the programs that the tests need, where they are missing, into the folder $1/bin.
# Only Chromium and, if $2 is "slow", Qt are installed for the whole system, which needs root.
set -eu
mkdir -p "$1/bin"
tools=$(cd "$1" && pwd)
PATH=$PATH:$tools/bin

if ! command -v prometheus > /dev/null || ! command -v promtool > /dev/null; then
    if ! command -v apt-get > /dev/null; then
        echo "The tests need prometheus and promtool on the PATH; install them, as with: brew install prometheus" >&2
        exit 1
    fi
    # Unpacked and not installed, as Debian's package would start a service.
    mkdir -p "$tools/apt/lists/partial"
    cd "$tools/apt"
    apt="apt-get -qq -o Dir::State::Lists=$tools/apt/lists -o Dir::Cache=$tools/apt -o APT::Sandbox::User=$(id -un)"
    $apt update || true  # one source that cannot be reached is no reason to stop
    $apt download prometheus
    $apt download promtool 2> /dev/null || true  # a package of its own in newer releases
    for package in *.deb; do dpkg-deb --extract "$package" .; done
    mv usr/bin/prometheus usr/bin/promtool "$tools/bin"
    cd "$tools" && rm -r apt
fi

has_browser() {
    for name in chromium chromium-browser google-chrome; do command -v $name > /dev/null && return; done
}

install_for_all() {  # the reason, and then the packages
    reason=$1 && shift
    if [ "$(id -u)" != 0 ] || ! command -v apt-get > /dev/null; then
        echo "$reason; install it, as with: sudo apt-get install $*" >&2
        exit 1
    fi
    echo "$reason; installing it."
    apt-get -qq update || true
    DEBIAN_FRONTEND=noninteractive apt-get -qq install --no-install-recommends "$@" > /dev/null
}

has_browser || install_for_all "The dashboard's tests need Chromium or Chrome on the PATH" chromium fonts-liberation

if [ "${2-}" = slow ] && [ "$(uname)" = Linux ] && ! /sbin/ldconfig -p | grep -q libQt5Gui; then
    install_for_all "The test of Procgen needs Qt 5" libqt5gui5
fi

if ! docker compose version > /dev/null 2>&1 && ! command -v docker-compose > /dev/null && command -v micromamba > /dev/null; then
    micromamba create --quiet --yes --prefix "$tools/compose" --channel conda-forge docker-compose &&
        ln -s "$tools/compose/bin/docker-compose" "$tools/bin" || echo "The compose files will not be checked." >&2
fi
