#!/usr/bin/env bash
# Installs the named tools, unless they are there already, into the directory
# $LAKESYNC_TOOLS. Only Debian's packages go into the system.
set -euo pipefail

here=$(cd "$(dirname "$0")" && pwd)
tools=${LAKESYNC_TOOLS:-${XDG_CACHE_HOME:-$HOME/.cache}/lakesync-tools}
mkdir -p "$tools"

have() { command -v "$1" >/dev/null; }

fail() {
	echo "provision: $*" >&2
	exit 1
}

# as_root COMMAND runs a shell command.
as_root() {
	if [ "$(id -u)" = 0 ]; then sh -c "$1"; else sudo sh -c "$1" || fail "have root run this, and start again: $1"; fi >&2
}

conda_tool() { command -v micromamba || command -v mamba || command -v conda; }

# from_conda NAME PACKAGE... makes the environment $tools/NAME.
from_conda() {
	local prefix=$tools/$1 conda
	shift
	[ "$(cat "$prefix/.packages" 2>/dev/null)" != "$*" ] || return 0
	conda=$(conda_tool) || fail "$* comes from conda-forge; install micromamba, mamba or conda, and run this again"
	echo "provision: installing $*" >&2
	rm -rf "$prefix"
	"$conda" create --yes --quiet --prefix "$prefix" --override-channels --channel conda-forge "$@" >&2
	echo "$*" >"$prefix/.packages"
}

# from_debian PROGRAM PACKAGE installs the package unless the program is there.
from_debian() {
	! PATH=$PATH:/usr/sbin have "$1" || return 0
	have apt-get || fail "install $1 (Debian's package $2), and run this again"
	echo "provision: installing $2" >&2
	as_root "apt-get update -qq && DEBIAN_FRONTEND=noninteractive apt-get install -y -qq --no-install-recommends $2"
}

# unpacked PACKAGE puts the files of Debian's package into $tools/PACKAGE. Installing it would start a service.
unpacked() {
	[ ! -d "$tools/$1" ] || return 0
	have apt-get || fail "unpack Debian's package $1 into $tools/$1, and run this again"
	echo "provision: unpacking $1" >&2
	local scratch
	scratch=$(mktemp -d "$tools/unpack.XXXXXX")
	mkdir -p "$scratch/lists/partial"
	local apt=(apt-get -qq -o "Dir::State::Lists=$scratch/lists" -o "Dir::Cache=$scratch" -o "APT::Sandbox::User=$(id -un)") # needs no root
	(cd "$scratch" && "${apt[@]}" update >&2 && "${apt[@]}" download "$1" >&2 && dpkg-deb --extract ./*.deb files)
	mv "$scratch/files" "$tools/$1"
	rm -rf "$scratch"
}

# from_pypi NAME REQUIREMENTS WHAT makes the environment $tools/NAME from a file in reader.
from_pypi() {
	local venv=$tools/$1 wanted=$here/reader/$2
	! cmp -s "$wanted" "$venv/requirements.txt" || return 0
	echo "provision: installing $3" >&2
	python3 -m venv --clear "$venv" || fail "install Python 3.10 or later, with its venv module, and run this again"
	"$venv/bin/pip" install --quiet --disable-pip-version-check --requirement "$wanted" >&2
	cp "$wanted" "$venv/requirements.txt"
}

# from_go NAME PACKAGE VERSION builds a program into $tools/NAME.
from_go() {
	[ ! -d "$tools/$1-$3" ] || return 0
	echo "provision: building $1" >&2
	GOBIN=$tools/$1-$3 go install "$2@$3"
	ln -sfn "$1-$3" "$tools/$1"
}

# from_maven MODULE checks and builds a module of jvm into $tools/jvm/MODULE.
from_maven() {
	local out=$tools/jvm/$1 sources
	sources=$(cat "$here/jvm/pom.xml" "$here/jvm/$1/pom.xml" "$here/jvm/$1"/src/* | cksum)
	[ "$(cat "$out/.sources" 2>/dev/null)" != "$sources" ] || return 0
	from_debian javac default-jdk-headless
	from_debian mvn maven
	echo "provision: building $1" >&2
	rm -rf "$out"
	mvn --batch-mode --quiet --file "$here/jvm/$1" -Dout="$tools/jvm" checkstyle:check compiler:compile dependency:copy-dependencies >&2
	echo "$sources" >"$out/.sources"
}

# from_npm PACKAGE VERSION installs a package into $tools/PACKAGE.
from_npm() {
	[ "$(cat "$tools/$1/.version" 2>/dev/null)" != "$2" ] || return 0
	from_debian npm npm
	echo "provision: installing $1" >&2
	npm install --silent --no-audit --no-fund --ignore-scripts --prefix "$tools/$1" "$1@$2" >&2
	echo "$2" >"$tools/$1/.version"
}

# postgresql links $tools/postgresql to the newest that Debian's packages have installed.
postgresql() {
	newest() { find /usr/lib/postgresql -name initdb 2>/dev/null | sort -V | tail -n 1; }
	[ -n "$(newest)" ] || from_debian initdb postgresql
	ln -sfn "$(dirname "$(dirname "$(newest)")")" "$tools/postgresql"
}

# conda_postgresql NAME keeps it out of root's home, since root runs it as a user who cannot enter that.
conda_postgresql() {
	if [ "$(id -u)" = 0 ]; then
		tools=/var/cache/lakesync-tools from_conda "$1" "${1/-/=}"
		ln -sfn "/var/cache/lakesync-tools/$1" "$tools/$1"
	else
		from_conda "$1" "${1/-/=}"
	fi
}

# any_server prints the path of a MySQL or MariaDB server, installing one if need be.
any_server() {
	find_server() { PATH=$PATH:/usr/sbin:/usr/libexec bash -c 'command -v mysqld || command -v mariadbd'; }
	! find_server || return 0
	if conda_tool >/dev/null; then
		provide mysql-8.4
		echo "$tools/mysql-8.4/bin/mysqld"
		return
	elif have apt-get; then
		provide mariadb
	elif have dnf; then
		as_root "dnf install -y mariadb-server"
	elif have brew; then
		brew install mysql >&2
	fi
	find_server || fail "install MySQL or MariaDB, so that mysqld or mariadbd is on PATH, and run this again"
}

provide() {
	case $1 in
	mysql-8.4) from_conda "$1" mysql-server=8.4 mysql-client=8.4 ;;
	mysql-5.7) from_conda "$1" mysql=5.7.20 ;;
	mysql-8.0 | mysql-9) from_conda "$1" "mysql-server=${1#mysql-}" ;;
	mariadb) # the core packages start no service
		from_debian mariadbd mariadb-server-core
		from_debian my_print_defaults mariadb-client-core
		;;
	curl) from_debian curl curl ;;
	percona-toolkit) from_debian pt-online-schema-change percona-toolkit ;;
	prometheus | prometheus-alertmanager) unpacked "$1" ;;
	python) from_pypi "$1" requirements.txt "PyIceberg, DuckDB and moto" ;;
	clickhouse) from_pypi "$1" clickhouse.txt "ClickHouse" ;;
	trino) from_conda "$1" trino-server=434 ;;
	linter) from_go golangci-lint github.com/golangci/golangci-lint/v2/cmd/golangci-lint v2.15.0 ;;
	go-licenses) from_go "$1" github.com/google/go-licenses/v2 v2.0.1 ;;
	govulncheck) from_go "$1" golang.org/x/vuln/cmd/govulncheck v1.1.4 ;;
	toxiproxy) from_go toxiproxy github.com/Shopify/toxiproxy/v2/cmd/server v2.11.0 ;;
	postgresql) postgresql ;;
	postgresql-14.12 | postgresql-18) conda_postgresql "$1" ;;
	mongodb) from_conda "$1" mongodb=8.0.23 ;;
	minio) from_conda "$1" minio-server=2025.01.20.14.49.07 ;;
	fake-gcs) from_go "$1" github.com/fsouza/fake-gcs-server v1.56.1 ;;
	azurite) from_npm "$1" 3.37.0 ;;
	debezium | hadoop | hive | kafka | paimon | rest | spark) from_maven "$1" ;;
	any-server) any_server ;;
	*) fail "unknown tool $1" ;;
	esac
}

for tool in "$@"; do provide "$tool"; done
