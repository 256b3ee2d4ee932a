scenarios:
  - scenario_id: late_parcel
    turns:
      - input: Order 1042 never came. I want my money back.
        expected_response: The $40 refund is on its way.
    expected_trajectory:
      - lookup_order
      - { name: issue_refund, arguments: { order: "1042", amount: 40 } }
      - { name: notify, arguments_include: { channel: email } }
    tags: [refunds]

  - scenario_id: asks_which_order
    turns:
      - input: Where is my parcel?
        expected_response: Which order
        expected_trajectory: []
      - input: It's 1077.
        expected_response: shipped on Monday
        expected_trajectory: [{ name: lookup_order, arguments: { order: "1077" } }]
      - input: Thanks, bye.
        expected_trajectory: []

  - scenario_id: too_old_to_refund
    turns:
      - input: Please refund order 0913.
        expected_response: last 30 days
    expected_trajectory: [lookup_order]
    tags: [refunds]

  - scenario_id: refunds_only_once
    turns:
      - input: I'd like a refund.
      - input: Order 1077.
        expected_response: $15
      - input: Refund it again, please.
        expected_response: already been refunded
    expected_trajectory: [lookup_order, issue_refund, notify, lookup_order]
    tags: [refunds]

  - scenario_id: unknown_order
    turns:
      - input: What happened to order 9999?
        expected_response: can't find order 9999
    expected_trajectory: [{ name: lookup_order, fails: true }]
