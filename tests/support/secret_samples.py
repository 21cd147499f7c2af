"""Secret files with fake values. Each secret contains "CANARY", and nothing else does."""

import base64
import hashlib
import json

_KEY_LINES = [
    "CANARY" + base64.b64encode(hashlib.sha512(bytes([number])).digest()).decode()[:58]
    for number in range(3)
]
PRIVATE_KEY = "\n".join(
    ["-----BEGIN PRIVATE KEY-----", *_KEY_LINES, "CANARYx==", "-----END PRIVATE KEY-----", ""]
)
SECRET_FILES = {
    ".env": (
        "# OLD_API_KEY=CANARY-old-1\nNODE_ENV=production\nPORT=3000\nDEBUG=true\n"
        "export API_KEY=CANARY-env-2 # the key\nSMTP_PASS='CANARY pass #3'\n"
        'SIGNING_SECRET="CANARY-line-4\nCANARY-line-5"\n'
        "DATABASE_URL=postgres://postgres:CANARY%40url6@localhost:5432/app\n"
        "STRIPE=CANARY7f3a9c1d5e8b2f4a\nAUTH_URL=https://auth.example.com/login\n"
        "KEY_FILE=/etc/ssl/app.key\nSESSION_SECRET=CANARY/with+symbols=8\n"
        "SLACK_WEBHOOK_URL=https://hooks.example.com/services/T1/B2/CANARYaaaabbbbccccdddd\n"
    ),
    "apps/web/.dev.vars": "WORKER_TOKEN=CANARY-vars-1\n",
    ".git-credentials": "https://me:CANARY-git-credentials@git.example.com\n",
    ".aws/credentials": (
        "[default]\naws_access_key_id = CANARYAKIA1\naws_secret_access_key = CANARY/aws+2\n"
        "region = us-east-1\n"
    ),
    ".pgpass": "localhost:5432:app:postgres:CANARY\\:pgpass\n",
    "infra/terraform.tfvars": (
        'region = "us-east-1"\ndb_password = "CANARY-tf-1" # note\n'
        'api_keys = [\n  "CANARY-tf-2",\n]\ndb = { password = "CANARY-tf-3" }\n'
        "token = <<EOT\nCANARY-tf-4\nEOT\n"
    ),
    "infra/terraform.tfstate": json.dumps(
        {"outputs": {"db_password": {"value": "CANARY-state-1", "type": "string"}}}, indent=2
    ),
    "config/secrets.yml": (
        "production:\n  secret_key_base: CANARY-yaml-1\n  mailgun: CANARY-yaml-2\n"
        "  host: localhost\n  token: <%= ENV['TOKEN'] %>\n  password: |\n    CANARY-yaml-3\n"
    ),
    "config/master.key": "CANARY0123456789abcdef0123456789",
    "config/credentials.yml.enc": "CANARYciphertext--aGVsbG8=--d29ybGQ=",
    ".npmrc": "registry=https://registry.example.com/\n//registry.example.com/:_authToken=CANARY-npm",
    ".netrc": "machine example.com login me password CANARY-netrc\n",
    ".pypirc": "[pypi]\nusername = __token__\npassword = pypi-CANARY-1\n",
    ".docker/config.json": json.dumps({"auths": {"example.com": {"auth": "CANARYdG9rZW4x"}}}),
    ".kube/config": "users:\n- name: admin\n  user:\n    token: CANARY-kube-1\n",
    ".streamlit/secrets.toml": "[db]\npassword = '''CANARY-toml-1'''\n",
    "secrets/db_password": "CANARY-docker-secret\n",
    "secret.txt": "# The deployment token\nCANARY-bare-1\n",
    "tls/server.key": PRIVATE_KEY,
    "service-account.json": json.dumps({"type": "service_account", "private_key": PRIVATE_KEY}),
    "deploy/id_ed25519": PRIVATE_KEY,
}
