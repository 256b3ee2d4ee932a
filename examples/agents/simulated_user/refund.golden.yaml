scenarios:
  - scenario_id: impatient_customer
    input: Where is order 1042?
    actor_profile:
      context: Your order, 1042, was a birthday present and the birthday has passed.
      goal: Get a refund.
      traits: { patience: low }
    max_turns: 4
    expected_trajectory: [lookup_order, { name: issue_refund, arguments: { order: "1042" } }]
