import os

# Keep the SDKs and frameworks under test from reaching for the network.
os.environ.update(
    AWS_EC2_METADATA_DISABLED="true",
    DO_NOT_TRACK="1",
    FASTMCP_CHECK_FOR_UPDATES="off",
    LANGSMITH_TRACING="false",
    OPENAI_AGENTS_DISABLE_TRACING="1",
    PYDANTIC_AI_NO_BANNER="1",
    PYDANTIC_AI_NO_VERSION_CHECK="1",
)
