"""Prints what AWS's own libraries sign for the given inputs. It makes no request.

sign.py TIME REGION KEY_ID SECRET SESSION_TOKEN            the MSK token
sign.py TIME REGION KEY_ID SECRET SESSION_TOKEN URL BODY   an STS request's Authorization
"""

import os
import sys
from datetime import UTC, datetime
from importlib import import_module
from unittest.mock import patch

time, region, key_id, secret, session, *request = sys.argv[1:]
now = datetime.strptime(time, "%Y%m%dT%H%M%SZ").replace(tzinfo=UTC)

with patch("botocore.auth.get_current_datetime", return_value=now):
    if request:
        keys = import_module("botocore.credentials").Credentials(
            key_id, secret, session
        )
        headers = {
            "Content-Type": "application/x-www-form-urlencoded",
            "Accept": "text/xml",
        }
        post = import_module("botocore.awsrequest").AWSRequest(
            "POST", request[0], headers, request[1]
        )
        import_module("botocore.auth").SigV4Auth(keys, "sts", region).add_auth(post)
        print(post.headers["Authorization"], end="")
    else:
        os.environ["AWS_ACCESS_KEY_ID"] = key_id
        os.environ["AWS_SECRET_ACCESS_KEY"] = secret
        os.environ["AWS_SESSION_TOKEN"] = session
        signer = import_module("aws_msk_iam_sasl_signer.MSKAuthTokenProvider")
        print(signer.generate_auth_token(region)[0], end="")
