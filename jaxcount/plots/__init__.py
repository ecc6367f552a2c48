"""Pictures. Only this folder imports matplotlib, and nothing imports it until a picture is asked for."""
