# Sourced by the other scripts, from the project's root: installs what they need, and sets PATH.

export PATH="$PWD/.venv/bin:$PWD/.tools/uv/bin:$PATH:/usr/sbin:$PWD/.tools/llama.cpp/bin"
# Without cached bytecode, each start of vLLM in a test takes three times as long.
unset PYTHONDONTWRITEBYTECODE
export OMP_WAIT_POLICY=PASSIVE # idle threads that spin slow down the tests that run beside them

need_packages() {
  local package missing=() sudo=()
  for package; do
    [[ $(dpkg-query -Wf '${db:Status-Status}' "$package" 2>/dev/null) == installed ]] ||
      missing+=("$package")
  done
  ((${#missing[@]})) || return 0
  ((EUID == 0)) || sudo=(sudo)
  echo "Installing ${missing[*]}"
  # One unreachable repository of the machine's own is no reason to stop.
  "${sudo[@]}" apt-get -qq update || true
  "${sudo[@]}" env DEBIAN_FRONTEND=noninteractive apt-get -qq -o DPkg::Lock::Timeout=600 \
    install --no-install-recommends "${missing[@]}" >/dev/null
}

need_python_tools() {
  need_packages ca-certificates python3-venv python3-dev g++ git openssl
  if [[ ! -x .tools/uv/bin/uv ]]; then
    /usr/bin/python3 -m venv .tools/uv
    .tools/uv/bin/pip install --quiet --require-hashes -r roles/python_env/files/uv.txt
  fi
  need_environment .venv requirements/dev.txt "Ansible, vLLM and the test tools (9 GB)"
  [[ -e .venv/plugin-installed ]] && return
  uv pip install --quiet --python .venv --no-deps --no-build-isolation -e files/sparse_backend
  touch .venv/plugin-installed
}

# FOLDER LOCK DESCRIPTION. uv takes the Python from .python-version, and fetches it if need be.
need_environment() {
  cat .python-version "$2" | cmp -s - "$1/installed.txt" && return
  echo "Installing $3 in $1"
  uv venv --quiet --clear "$1"
  uv pip sync --quiet --python "$1" "$2"
  cat .python-version "$2" >"$1/installed.txt"
}

need_oldest_ansible() {
  need_environment .tools/oldest-ansible requirements/oldest-ansible.txt "the oldest Ansible that we support"
}

need_containers() {
  need_packages podman runc netavark catatonit iptables iproute2 mmdebstrap \
    debian-archive-keyring openssh-client gpg gpg-agent gcc libc6-dev
}

need_llama_cpp() {
  if [[ ! -e .tools/llama.cpp/installed ]]; then
    python -m testbed.conda .tools/llama.cpp 'llama.cpp ==9222 cpu_*'
    touch .tools/llama.cpp/installed
  fi
  local converter=.tools/llama-converter
  cmp -s requirements/llama-converter.txt $converter/installed.txt && return
  rm -rf $converter
  .tools/uv/bin/pip download --quiet --no-deps --dest $converter -r requirements/llama-converter.txt
  tar -C $converter -xf $converter/*.tar.gz --strip-components=3 --wildcards \
    '*/vendor/llama.cpp/'{convert_hf_to_gguf.py,conversion,gguf-py}
  cp requirements/llama-converter.txt $converter/installed.txt
}
