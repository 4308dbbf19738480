// Groups of sessions that sum over devices, through NCCL or RCCL.
#pragma once

#include "../session.h"

namespace tolka {

tolka_status create_group_id(tolka_group_id *id);
tolka_status join_group(tolka_session &session, const tolka_group_id &id, int32_t rank,
                        int32_t size);

}  // namespace tolka
