"""`custom_jvp` and `custom_vjp`: functions whose derivatives their author gives."""
