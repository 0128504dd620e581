"""How far a policy can be trusted: attacks over whole episodes, certificates, and the audit."""
