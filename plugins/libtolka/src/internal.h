#ifndef TOLKA_INTERNAL_H
#define TOLKA_INTERNAL_H

#include <tolka/tolka.h>

#include "bridge.h"

/* Starts Python, once. Afterwards no thread holds its lock. */
tolka_status start_python(void);

/* In bridge.py. It sets call->status. */
void bridge_run(bridge_call *call);

#endif
