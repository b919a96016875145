"""TLS, SASL and ACLs, against a broker that enforces them."""

import subprocess

from confluent_kafka import admin as kafka

from connectors.kafka.local_broker import free_port
from tests.deployment import Deployment, eventually, streamrec

PASSWORD = "correct-horse-9"


def test_every_client_connects_with_tls_and_sasl_and_refusals_are_one_line(own_broker, tmp_path):
    certificate, key, port = tmp_path / "cert.pem", tmp_path / "key.pem", free_port()
    subject = ["-subj", "/CN=localhost", "-addext", "subjectAltName=IP:127.0.0.1"]
    request = [
        "openssl",
        "req",
        "-x509",
        "-newkey",
        "rsa:2048",
        "-nodes",
        "-keyout",
        key,
        "-out",
        certificate,
        *subject,
    ]
    subprocess.run(request, check=True, capture_output=True)
    (keystore := tmp_path / "broker.pem").write_text(key.read_text() + certificate.read_text())
    controller, modules = f"127.0.0.1:{free_port()}", "org.apache.kafka.common.security"
    own_broker.start(
        f"listeners=PLAINTEXT://{own_broker.address},SASL_SSL://127.0.0.1:{port},CONTROLLER://{controller}",
        f"controller.quorum.voters=1@{controller}",
        "ssl.keystore.type=PEM",
        f"ssl.keystore.location={keystore}",
        "sasl.enabled.mechanisms=PLAIN,SCRAM-SHA-512",
        f"listener.name.sasl_ssl.plain.sasl.jaas.config={modules}.plain.PlainLoginModule required "
        f'user_shop="{PASSWORD}";',
        f"listener.name.sasl_ssl.scram-sha-512.sasl.jaas.config={modules}.scram.ScramLoginModule required;",
        "authorizer.class.name=org.apache.kafka.metadata.authorizer.StandardAuthorizer",
        "allow.everyone.if.no.acl.found=true",
        "super.users=User:ANONYMOUS",
    )
    with Deployment(tmp_path, own_broker.address) as shop:
        scram = kafka.ScramCredentialInfo(kafka.ScramMechanism.SCRAM_SHA_512, 4096)
        credential = kafka.UserScramCredentialUpsertion("shop", scram, PASSWORD.encode())
        shop.admin.alter_user_scram_credentials([credential])["shop"].result()
        secure = {"protocol": "SASL_SSL", "username": "shop", "password": PASSWORD, "ca_file": certificate}
        shop.broker, shop.assignments = f"127.0.0.1:{port}", [f"kafka.security.{k}={v}" for k, v in secure.items()]
        (log := tmp_path / "log.csv").write_text(
            "user_id,item_id\n" + "".join(f"u{n // 4},i{n % 9}\n" for n in range(600))
        )

        worker = shop.start("kafka.security.mechanism=SCRAM-SHA-512", trainer=True).ready()
        streamrec("send", log, *shop.options("kafka.security.mechanism=PLAIN"))
        eventually(lambda: worker.metric("lists_total") == 600 and worker.metric("model_version") > 0)
        assert not any(PASSWORD in " ".join(child.cmdline()) for child in worker.children())
        assert worker.stop() == 0

        wrong = shop.start(f"kafka.security.password=not-{PASSWORD}")
        assert wrong.process.wait(60) == 1
        deny = ("User:shop", "*", kafka.AclOperation.READ, kafka.AclPermissionType.DENY)
        deny_writing = ("User:shop", "*", kafka.AclOperation.WRITE, kafka.AclPermissionType.DENY)
        allow = ("User:shop", "*", kafka.AclOperation.ALL, kafka.AclPermissionType.ALLOW)
        topic = (kafka.ResourceType.TOPIC, "purchases", kafka.ResourcePatternType.LITERAL)
        bindings = [kafka.AclBinding(*topic, *rule) for rule in (deny, deny_writing, allow)]
        for created in shop.admin.create_acls(bindings).values():
            created.result()
        denied = shop.start(state="b")
        assert denied.process.wait(60) == 1

        log.write_text("user_id,item_id,order_id\nann,mug,1\n")
        unsent = streamrec("send", log, *shop.options(), check=False)
        assert (unsent.returncode, unsent.stderr.count("\n")) == (1, 1)
        assert all(word in unsent.stderr for word in ("denies access", "purchases"))

        assert wrong.log.count("\n") == 1
        assert "refused the credentials" in wrong.log
        assert all(word in denied.log.splitlines()[-1] for word in ("denies access", "purchases"))
        assert not any(word in worker.log for worker in shop.workers for word in (PASSWORD, "Traceback"))
